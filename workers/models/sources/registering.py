"""Fitting a file or a class to the model that it is registered under."""

from dataclasses import replace

from broker.registry.catalog import Catalog, Manifest
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature


def adopt(manifest: Manifest, catalog: Catalog | None, *, named: bool) -> Manifest:
    """`manifest` as a version of the catalog's model, whose game it takes if it has none.

    Unless its outputs are `named` by the user, they take the registered names in order, so that
    only the first process to see a file needs `--outputs`.
    """
    if catalog is None:
        return manifest
    own, registered = manifest.signature, catalog.signature
    manifest = replace(manifest, game=manifest.game or catalog.line[0].manifest.game)
    renamed = not named and own.outputs.keys().isdisjoint(registered.outputs)
    if renamed and len(own.outputs) == len(registered.outputs):
        outputs = dict(zip(registered.outputs, own.outputs.values(), strict=True))
        own = Signature(own.inputs, outputs)
    if own != registered:
        return manifest  # for the registry to refuse
    if own.to_json() != registered.to_json():
        raise BadRequest(
            f"a model's inputs and outputs keep their order: it is [{registered}], not [{own}]"
        )
    return replace(manifest, signature=registered)
