"""A user's `Model` subclass as a source, and the published weights that it can `load`."""

import base64
import inspect
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from broker.registry.catalog import Catalog, Version
from broker.wire.errors import BadRequest, FleetError, ModelError
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.formats.weights import unpack
from workers.models.model import Model
from workers.models.networks import is_class_weights, takes_class_weights
from workers.models.runtimes.checked import (
    CheckedModel,
    declared_sample,
    declared_signature,
    defines_load,
)
from workers.models.runtimes.options import RuntimeOptions
from workers.models.samples import is_plain, sample_batch
from workers.models.sources.code import CHANGED, CodeSource, digest_files
from workers.models.sources.loaded_files import LoadedFiles, guarded
from workers.models.sources.specs import ModelSpec
from workers.plugins import class_copier, load_class

log = logging.getLogger(__name__)

_LONGEST_SAMPLE = 16_000  # characters; every version's manifest is read with the catalog


class ClassSource(CodeSource):
    """A `Model` subclass. Its identity is its name, its code, and the files that it loads.

    Once weights are published for it, it runs every version of the run, however it is edited.
    """

    kind = "class"

    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, reference: str, files: LoadedFiles
    ) -> None:
        """files: those that were loaded as it was imported."""
        if spec.outputs:
            raise BadRequest(f"{reference} names its own outputs: drop --outputs")
        super().__init__(spec, options)
        self._files, self._class = files, load_class(reference, Model)
        with blaming(f"{reference} cannot be created without arguments", BadRequest):
            model = self._class()
        self._declared, self._sample = declared_signature(model), self._sample_entry(model)
        classes = [c for c in self._class.__mro__ if issubclass(c, Model) and c is not Model]
        self._code = [Path(inspect.getfile(c)).resolve() for c in classes]
        self._code_digest = digest_files(self._code, self._class.__qualname__)
        self._digest: str | None = None
        self._spare: Model | None = None
        self._copy_class = class_copier(self._class) if defines_load(model) else None
        self._has_weights = False

    def default_version(self, catalog: Catalog) -> Version:
        self._has_weights = any(is_class_weights(version.manifest) for version in catalog.line)
        return super().default_version(catalog)

    def can_load(self, version: Version) -> bool:
        return self._stands_in(version) or super().can_load(version)

    def load(self, version: Version, weights: bytes) -> Model:
        if not self._stands_in(version):
            return super().load(version, weights)
        with blaming(f"version {version.number} of {self.spec.name!r} cannot be loaded"):
            if version.manifest.signature != self._declared:
                raise ModelError(f"it is [{version.manifest.signature}], not [{self._declared}]")
            self.close()
            return self._with_weights(unpack(weights) if weights else None)

    def close(self) -> None:
        if self._spare:
            self._spare.close()
            self._spare = None

    def _stands_in(self, version: Version) -> bool:
        """For published weights, and for the first ones, which an earlier edit of it made."""
        if not (self._copy_class and takes_class_weights(version.manifest)):
            return False
        return self._has_weights or is_class_weights(version.manifest)

    @contextmanager
    def _new_model(self) -> Iterator[CheckedModel]:
        """Of a class of its own, or a network kept in the class or its module would be shared."""
        assert self._copy_class
        model = CheckedModel(self._copy_class()(), self.options.max_batch)
        model.inner.setup()
        try:
            yield model
        except BaseException:
            model.close()
            raise

    def _with_weights(self, weights: dict[str, Array] | None) -> Model:
        """It predicts nothing before `load`, or a compiler might keep the first weights."""
        with self._new_model() as model:
            if weights:
                with blaming(f"{self._class.__name__}.load failed"):
                    model.inner.load(weights)
            model.try_sample()
            if model.sample is None and is_plain(model.inputs):
                self._try_made_up_rows(model)
        return model

    def _try_made_up_rows(self, model: Model) -> None:
        """A class may fairly refuse them, but not with some weights only."""
        try:
            model.predict(sample_batch(model.inputs, 1))
        except FleetError as error:
            try:
                with self._new_model() as blank:
                    blank.predict(sample_batch(model.inputs, 1))
            except FleetError:
                return
            blank.close()
            raise ModelError(f"it fails with these weights: {error}") from error

    def _architecture(self) -> dict[str, Any]:
        if self._digest is None:
            self._spare, self._digest = self._set_up()
        loads = {"loads": True} if self._copy_class else {}
        return {"name": self._class.__name__, "code": self._digest, **self._sample, **loads}

    def _signature(self) -> Signature:
        return self._declared

    def _model(self, signature: Signature) -> Model:
        spare, self._spare = self._spare, None
        model, digest = (spare, self._digest) if spare else self._set_up()
        if digest != self._digest:
            model.close()
            raise ModelError(CHANGED)
        return model

    def _set_up(self) -> tuple[Model, str]:
        with self._files.watch():
            model = CheckedModel(self._class(), self.options.max_batch)
            model.setup()
        files = self._files.paths() - {*self._code}
        # By content alone, so that a copy in another place is the same version.
        contents = "".join(sorted({digest_files([path]) for path in files}))
        digest = digest_files([], self._code_digest + contents) if files else self._code_digest
        return guarded(model, files), digest

    def _sample_entry(self, model: Model) -> dict[str, Any]:
        """The sample as JSON with `bytes` in base64, for the API page and `predict`."""
        batch = declared_sample(model, signature := declared_signature(model)) or {}
        rows = {
            name: array.tolist() if signature.inputs[name].whole else array.tolist()[0]
            for name, array in batch.items()
        }
        text = json.dumps(rows, default=lambda blob: base64.b64encode(blob).decode())
        if len(text) > _LONGEST_SAMPLE:
            log.warning(
                "%s.sample has %d characters as JSON, and the limit is %d: it warms the model up, "
                "but the API page and `plyfleet predict` will not use it",
                *(self._class.__name__, len(text), _LONGEST_SAMPLE),
            )
            return {}
        return {"sample": json.loads(text)} if rows else {}
