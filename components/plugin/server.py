"""Pulumi's provider protocol, in front of the kinds of resource."""

import contextlib
import json
import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc, status_pb2
from pulumi.runtime.proto import provider_pb2 as pb

from tpi import __version__
from tpi.components.plugin import kinds
from tpi.components.plugin.kind import PartlyDone, Values, plain
from tpi.errors import TpiError
from tpi.providers.discovery import being_adopted
from tpi.tools import plugin
from tpi.workspace import backend, owners, recorded
from tpi.workspace.folder import Workspace


def _values(struct: struct_pb2.Struct) -> Values:
    values: Values = plain(json_format.MessageToDict(struct))
    return {key: value for key, value in values.items() if not key.startswith("__")}


def _struct(values: Values) -> struct_pb2.Struct:
    return json_format.ParseDict(values, struct_pb2.Struct())


def _refuse_to_replace(urn: str) -> None:
    """Under `--replace`, the engine checks a resource as if it were new."""
    kind, stack = kinds.of(urn), urn.removeprefix("urn:pulumi:").partition("::")[0]
    for old in () if kind.replaceable else recorded.earlier(stack).resources:
        if old["urn"] == urn and kind.exists(old["outputs"]):
            raise TpiError(
                "tpi's resources cannot be replaced, which could delete data. For a node, use `tpi cluster replace`."
            )


def _updated(request: Any, outputs: Values) -> Values:
    """The state after an update: inputs that were dropped go, and outputs that were not touched stay."""
    dropped = _values(request.old_inputs).keys()
    kept = {key: value for key, value in _values(request.olds).items() if key not in dropped}
    return kept | _values(request.news) | outputs


def changed_paths(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, "pb.PropertyDiff.Kind.ValueType"]]:
    """Each value that differs, by its property path."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            step = f"{'.' if path else ''}{key}" if key.isidentifier() else f"[{json.dumps(key)}]"
            yield from changed_paths(old.get(key), new.get(key), path + step)
    elif old != new:
        how = pb.PropertyDiff
        yield path, how.ADD if old is None else how.DELETE if new is None else how.UPDATE


@contextlib.contextmanager
def _reporting(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except TpiError as error:
        context.abort(grpc.StatusCode.UNKNOWN, str(error))
    except Exception as error:
        detail = traceback.format_exc() if os.environ.get("TPI_DEBUG") else f"{error!r}. TPI_DEBUG=1 shows where."
        context.abort(grpc.StatusCode.UNKNOWN, f"tpi's provider failed: {detail}")


def _record_failure(context: grpc.ServicerContext, request: Any, state: Values, inputs: Any, message: str) -> None:
    """The engine looks in a failure's details for the state to keep."""
    failure = pb.ErrorResourceInitFailed(id=request.id, properties=_struct(state), reasons=[message], inputs=inputs)
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=message)
    status.details.add().Pack(failure)
    context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def GetPluginInfo(self, request: Any, context: Any) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=__version__)

    def CheckConfig(self, request: Any, context: Any) -> pb.CheckResponse:
        # The engine takes `tpi:cluster` for a setting of this provider, which has none.
        return pb.CheckResponse(inputs=_struct({}))

    def DiffConfig(self, request: Any, context: Any) -> pb.DiffResponse:
        return pb.DiffResponse(changes=pb.DiffResponse.DIFF_NONE)

    def Configure(self, request: Any, context: Any) -> pb.ConfigureResponse:
        with _reporting(context):
            if workspace := Workspace.around(Path.cwd()):
                backend.refuse_anothers_default(workspace)
        return pb.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request: Any, context: Any) -> empty_pb2.Empty:
        return empty_pb2.Empty()

    def Check(self, request: Any, context: Any) -> pb.CheckResponse:
        with _reporting(context):
            if not request.olds:
                _refuse_to_replace(request.urn)
            kinds.of(request.urn).check(_values(request.olds), _values(request.news))
        return pb.CheckResponse(inputs=request.news)

    def Diff(self, request: Any, context: Any) -> pb.DiffResponse:
        with _reporting(context):
            kind = kinds.of(request.urn)
            old, new = (
                {key: value for key, value in _values(side).items() if key not in kind.ignored}
                for side in (request.old_inputs, request.news)
            )
            paths = {path: pb.PropertyDiff(kind=how, inputDiff=True) for path, how in changed_paths(old, new)}
            differs = bool(paths) or kind.unfinished(_values(request.olds))
        return pb.DiffResponse(
            changes=pb.DiffResponse.DIFF_SOME if differs else pb.DiffResponse.DIFF_NONE,
            diffs=[key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)],
            detailedDiff=paths,
            hasDetailedDiff=bool(paths),
        )

    def Create(self, request: Any, context: Any) -> pb.CreateResponse:
        with _reporting(context):
            kind, inputs = kinds.of(request.urn), _values(request.properties)
            if request.preview:
                resource_id, outputs = "", kind.foresee_new(inputs)
            elif found := being_adopted():
                resource_id, outputs = kind.adopt(inputs, found)
            else:
                resource_id, outputs = kind.create(inputs)
                if kinds.is_identity(request.urn):
                    owners.note(resource_id, Workspace.around(Path.cwd()))
        return pb.CreateResponse(id=resource_id, properties=_struct(inputs | outputs))

    def Update(self, request: Any, context: Any) -> pb.UpdateResponse:
        with _reporting(context):
            kind = kinds.of(request.urn)
            try:
                change = kind.foresee if request.preview else kind.update
                outputs = change(_values(request.olds), _values(request.news))
            except PartlyDone as error:
                _record_failure(context, request, _updated(request, {}), request.news, str(error))
                raise
            except TpiError as error:
                if kind.after_failure and not request.preview:
                    state = _values(request.olds) | kind.after_failure
                    _record_failure(context, request, state, request.old_inputs, str(error))
                raise
        return pb.UpdateResponse(properties=_struct(_updated(request, outputs)))

    def Read(self, request: Any, context: Any) -> pb.ReadResponse:
        with _reporting(context):
            if not (kind := kinds.of(request.urn)).exists(state := _values(request.properties)):
                return pb.ReadResponse()
            properties = _struct(state | found) if (found := kind.refresh(state)) else request.properties
        return pb.ReadResponse(id=request.id, properties=properties, inputs=request.inputs)

    def Delete(self, request: Any, context: Any) -> empty_pb2.Empty:
        with _reporting(context):
            kinds.of(request.urn).delete(_values(request.properties))
            if kinds.is_identity(request.urn):
                owners.forget(request.id)
        return empty_pb2.Empty()


def main() -> None:
    plugin.serve(provider_pb2_grpc.add_ResourceProviderServicer_to_server, Provider(), threads=600)
