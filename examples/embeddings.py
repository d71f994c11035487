"""Sentence embeddings from all-MiniLM-L6-v2: text in, a unit vector out.

pip install ".[onnx]" "tokenizers>=1"
plyfleet worker --model embed=examples/embeddings.py:Embeddings
python examples/embeddings.py "a cat on a mat" "a kitten on a rug" "interest rates rose"
"""

import sys

import numpy as np

from broker import Client
from workers import Model, TensorSpec

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class Embeddings(Model):
    inputs = {"text": TensorSpec("str")}
    outputs = {"embedding": TensorSpec("float32", (384,))}
    sample = {"text": "A fleet of workers answers requests."}
    max_batch = 32

    def setup(self):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Padding, Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.truncation = Truncation(MAX_TOKENS)
        tokenizer.padding = Padding()  # to the longest text of each batch
        self.tokenizer = tokenizer.compile()
        self.session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    def predict(self, batch):
        encoded = self.tokenizer.encode_batch(batch["text"].tolist())
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.session.run(None, feed)[0]
        summed = (tokens * mask[:, :, None]).sum(axis=1)
        return {"embedding": summed / np.linalg.norm(summed, axis=1, keepdims=True)}


def compare(texts):
    """Print how alike each text is to the first."""
    with Client() as fleet:
        vectors = fleet.predict("embed", texts, timeout=120)["embedding"]
    for text, likeness in zip(texts, vectors @ vectors[0], strict=True):
        print(f"{likeness:5.2f}  {text}")


if __name__ == "__main__":
    compare(sys.argv[1:] or sys.exit(__doc__))
