"""The storm's models beside its network: one that mixes rows, and one that some rows make raise."""

from workers import Model, TensorSpec

NETWORK, MIXER, PICKY = "tictactoe", "mixer", "picky"


class Picky(Model):
    inputs = outputs = {"x": TensorSpec("float32", (3,))}

    def predict(self, batch):
        if (batch["x"] < 0).any():
            raise ValueError("a negative number")
        return {"x": batch["x"] + 1}


def write_mixer(path):
    """Running totals down the rows, and the numbers above the request's own mean."""
    import onnx.parser

    text = """
    <ir_version: 9, opset_import: ["" : 17]>
    mixer (float[rows, 3] x) => (float[rows, 3] totals, float[found] above) {
        axis = Constant <value = int64 {0}> ()
        flat = Constant <value = int64[1] {-1}> ()
        totals = CumSum (x, axis)
        numbers = Reshape (x, flat)
        mean = ReduceMean (numbers)
        over = Greater (numbers, mean)
        above = Compress (numbers, over)
    }
    """
    onnx.save(onnx.parser.parse_model(text), path)
    return path
