"""Graphs that a rule could take for row-wise, judged with no probe behind it."""

import numpy as np
import onnx
import pytest

from tests.models.rows.generated import open_session
from workers.models.rows.onnx_graph import analyse

MIXING = {
    "a classical operator across the rows": """
        { t = Transpose(x)  n = ai.onnx.ml.Normalizer<norm = "MAX">(t)  y = Transpose(n) }""",
    "causal attention with the rows as steps": """
        <float[1, 3, 2] k = {1, 2, 3, 4, 5, 7}, int64[1] first = {0}> {
        q = Unsqueeze(x, first)
        a = Attention<is_causal = 1, q_num_heads = 1, kv_num_heads = 1>(q, k, k)
        y = Squeeze(a, first) }""",
}


def parse(body):
    header = '<ir_version: 10, opset_import: ["": 23, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(f"{header} g (float[N, 2] x) => (float[N, 2] y) {body}")


@pytest.mark.parametrize("case", MIXING)
def test_a_graph_that_mixes_rows_is_not_proved(case):
    model, x = parse(MIXING[case]), np.array([[5, 6], [1, 2]], "f4")
    session = open_session(model.SerializeToString())
    [together], [alone] = (session.run(None, {"x": rows}) for rows in (x, x[1:]))
    assert not np.allclose(together[1:], alone)
    assert analyse(model, {"x": (-1, 2)}).why_alone


@pytest.mark.parametrize("training", [0, 1])
def test_dropout_has_state_while_it_is_on(training):
    model = parse(f"<float r = {{0.5}}, bool on = {{{training}}}> {{ y = Dropout(x, r, on) }}")
    verdict = analyse(model, {"x": (-1, 2)})
    assert verdict.has_state == bool(verdict.why_alone) == training
