"""Sweep

Synthetic inputs, varied one way at a time. No row should lose to a peer, or take
four times as long as its work explains.
"""
