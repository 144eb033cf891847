"""Tiled inference on a large picture: `merge` joins the pieces of objects that the tiles' edges cut."""

import torch
from toy import CLASSES, network, scene

import boxsift

HEIGHT, WIDTH, TILE, STEP = 224, 320, 128, 96
picture = scene((HEIGHT, WIDTH), [(112, 28, 20, "red"), (208, 112, 22, "blue")])

corners = [(x, y) for y in range(0, HEIGHT - TILE + 1, STEP) for x in range(0, WIDTH - TILE + 1, STEP)]
tiles = torch.cat([picture[..., y : y + TILE, x : x + TILE] for x, y in corners])
found = boxsift.heads.yolov8(network(tiles)[0], num_classes=3)

real = found.indices >= 0  # the rest is padding
pieces = (found.boxes + torch.tensor(corners).repeat(1, 2)[:, None])[real]
labels = found.labels[real]
boxes, kept, groups = boxsift.merge(pieces, found.scores[real], 0.5, idxs=labels)

print(f"{len(pieces)} pieces")
for box, label in zip(boxes.tolist(), labels[kept].tolist(), strict=True):
    print(f"{CLASSES[label]} at {box}")
