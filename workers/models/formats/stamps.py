"""The manifest that an exported file carries inside it."""

import json

import msgspec

from broker.registry.catalog import Manifest, check_format
from broker.wire.signature import Signature

STAMP_NAME = "plyfleet.json"
_FORMAT = 1


def write_stamp(manifest: Manifest) -> str:
    signature = manifest.signature.to_json()
    return json.dumps({"format": _FORMAT, **vars(manifest), "signature": signature})


def read_stamp(text: str | bytes) -> Manifest:
    stamp = json.loads(text)
    check_format(stamp["format"], "it", _FORMAT)
    return msgspec.convert(stamp | {"signature": Signature.from_json(stamp["signature"])}, Manifest)
