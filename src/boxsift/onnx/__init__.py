"""Runs ONNX models that hold TensorRT's detection plugins, without TensorRT."""

try:
    from boxsift.onnx.session import Session
    from boxsift.onnx.splitting import split
except ModuleNotFoundError as error:
    if error.name not in ("onnx", "onnxruntime"):
        raise
    raise ModuleNotFoundError(
        f'boxsift.onnx needs {error.name}; run `pip install ".[onnx]"` in boxsift\'s source folder', name=error.name
    ) from error

__all__ = ["Session", "split"]
