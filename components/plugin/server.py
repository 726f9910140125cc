"""Pulumi's provider protocol, in front of the kinds of resource.

A kind gets plain values. What goes back to the engine keeps the secrets that came in, and no error quotes one.
"""

import contextlib
import json
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc, status_pb2
from pulumi.runtime.proto import provider_pb2 as pb

from tpi import __version__
from tpi.components import logs
from tpi.components.plugin import kinds, properties
from tpi.components.plugin.kind import Kind, PartlyDone
from tpi.components.plugin.properties import Json, revealed
from tpi.errors import TpiError
from tpi.providers.discovery import being_adopted
from tpi.remote import waiting
from tpi.tools import plugin
from tpi.workspace import backend, owners, recorded
from tpi.workspace.folder import Workspace

Context = grpc.ServicerContext
Table = dict[str, Json]  # A resource's properties, with its secrets still marked.


def _table(struct: struct_pb2.Struct) -> Table:
    table = properties.plain(json_format.MessageToDict(struct))
    return {key: value for key, value in table.items() if not key.startswith("__")}


def _struct(table: Table) -> struct_pb2.Struct:
    return json_format.ParseDict(table, struct_pb2.Struct())


def _outputs(kind: Kind[Json, Json], outputs: Mapping[str, Json] | None, source: Table) -> Table:
    """What a kind gave, ready for the engine. An output that quotes a secret of its `source` becomes one."""
    secrets = list(properties.secrets_in(source)) if kind.may_quote_secrets else []
    return {key: properties.concealed(value, secrets) for key, value in (outputs or {}).items()}


def _refuse_to_replace(urn: str) -> None:
    """Under `--replace`, the engine checks a resource as if it were new."""
    kind, stack = kinds.for_urn(urn), urn.removeprefix("urn:pulumi:").partition("::")[0]
    if kind.replaceable:
        return
    if any(old["urn"] == urn and kind.exists(old["outputs"]) for old in recorded.earlier(stack).resources):
        raise TpiError(
            "tpi's resources cannot be replaced, which could delete data. For a node, use `tpi cluster replace`."
        )


def changed_paths(old: Json, new: Json, path: str = "") -> Iterator[tuple[str, "pb.PropertyDiff.Kind.ValueType"]]:
    """Each value that differs, by its property path. No path leads into a secret."""
    if all(isinstance(side, dict) and not properties.is_secret(side) for side in (old, new)):
        for key in sorted(old.keys() | new.keys()):
            step = f"{'.' if path else ''}{key}" if key.isidentifier() else f"[{json.dumps(key)}]"
            yield from changed_paths(old.get(key), new.get(key), path + step)
    elif old == new:
        return
    elif old is None:
        yield path, pb.PropertyDiff.ADD
    elif new is None:
        yield path, pb.PropertyDiff.DELETE
    else:
        yield path, pb.PropertyDiff.UPDATE


def _message(error: Exception, *sources: Table) -> str:
    """For the user, without the secrets of the `sources`."""
    if isinstance(error, TpiError):
        message = str(error)
    elif logs.is_debugging():
        message = f"tpi's provider failed: {traceback.format_exc()}"
    else:
        message = f"tpi's provider failed: {error!r}. TPI_DEBUG=1 shows where."
    return properties.redacted(message, properties.secrets_in(list(sources)))


@contextlib.contextmanager
def _reporting(context: Context, *sources: Table) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        context.abort(grpc.StatusCode.UNKNOWN, _message(error, *sources))


def _record_failure(context: Context, resource_id: str, state: Table, inputs: struct_pb2.Struct, message: str) -> None:
    """The engine looks in a failure's details for the state to keep."""
    failure = pb.ErrorResourceInitFailed(id=resource_id, properties=_struct(state), reasons=[message], inputs=inputs)
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=message)
    status.details.add().Pack(failure)
    context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    """The calls that the engine makes. Their names are the protocol's."""

    def GetPluginInfo(self, request: empty_pb2.Empty, context: Context) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=__version__)

    def CheckConfig(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        # The engine takes `tpi:cluster` for a setting of this provider, which has none.
        return pb.CheckResponse(inputs=_struct({}))

    def DiffConfig(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        return pb.DiffResponse(changes=pb.DiffResponse.DIFF_NONE)

    def Configure(self, request: pb.ConfigureRequest, context: Context) -> pb.ConfigureResponse:
        with _reporting(context):
            if workspace := Workspace.around(Path.cwd()):
                backend.refuse_anothers_default(workspace)
        return pb.ConfigureResponse(supportsPreview=True, acceptSecrets=True)

    def Cancel(self, request: empty_pb2.Empty, context: Context) -> empty_pb2.Empty:
        return empty_pb2.Empty()

    def Check(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        old, new = _table(request.olds), _table(request.news)
        with _reporting(context, old, new):
            if not request.olds:
                _refuse_to_replace(request.urn)
            before = revealed(old)
            kinds.for_urn(request.urn).check(before, properties.assuming_unchanged(before, revealed(new)))
        return pb.CheckResponse(inputs=request.news)

    def Diff(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        """A value that becomes a secret differs, so that the update takes its plain text out of the outputs."""
        state = _table(request.olds)
        with _reporting(context, state):
            kind = kinds.for_urn(request.urn)
            old, new = (
                {key: value for key, value in _table(side).items() if key not in kind.ignored}
                for side in (request.old_inputs, request.news)
            )
            paths = {path: pb.PropertyDiff(kind=how, inputDiff=True) for path, how in changed_paths(old, new)}
            differs = bool(paths) or kind.unfinished(revealed(state))
        return pb.DiffResponse(
            changes=pb.DiffResponse.DIFF_SOME if differs else pb.DiffResponse.DIFF_NONE,
            diffs=[key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)],
            detailedDiff=paths,
            hasDetailedDiff=bool(paths),
        )

    def Create(self, request: pb.CreateRequest, context: Context) -> pb.CreateResponse:
        inputs = _table(request.properties)
        with _reporting(context, inputs):
            kind = kinds.for_urn(request.urn)
            if request.preview:
                resource_id, outputs = "", kind.foresee_new(revealed(inputs))
            elif found := being_adopted():
                resource_id, outputs = kind.adopt(revealed(inputs), found)
            else:
                resource_id, outputs = kind.create(revealed(inputs))
                if kinds.is_identity(request.urn):
                    owners.record(resource_id, Workspace.around(Path.cwd()))
        return pb.CreateResponse(id=resource_id, properties=_struct(_outputs(kind, outputs, inputs) | inputs))

    def Update(self, request: pb.UpdateRequest, context: Context) -> pb.UpdateResponse:
        state, inputs, old_inputs = _table(request.olds), _table(request.news), _table(request.old_inputs)
        # Inputs that were dropped go, and outputs that the update does not touch stay.
        kept = {key: value for key, value in state.items() if key not in old_inputs}
        with _reporting(context, state, inputs):
            kind = kinds.for_urn(request.urn)
            try:
                if request.preview:
                    outputs = kind.foresee(revealed(state), revealed(inputs))
                else:
                    outputs = kind.update(revealed(state), revealed(inputs))
            except PartlyDone as error:
                _record_failure(context, request.id, kept | inputs, request.news, _message(error, state, inputs))
                raise
            except TpiError as error:
                if kind.after_failure and not request.preview:
                    failed = state | kind.after_failure
                    _record_failure(context, request.id, failed, request.old_inputs, _message(error, state, inputs))
                raise
        return pb.UpdateResponse(properties=_struct(kept | _outputs(kind, outputs, inputs) | inputs))

    def Read(self, request: pb.ReadRequest, context: Context) -> pb.ReadResponse:
        state = _table(request.properties)
        with _reporting(context, state):
            kind = kinds.for_urn(request.urn)
            if not kind.exists(revealed(state)):
                return pb.ReadResponse()
            found = kind.refresh(revealed(state))
        refreshed = _struct(state | _outputs(kind, found, state)) if found else request.properties
        return pb.ReadResponse(id=request.id, properties=refreshed, inputs=request.inputs)

    def Delete(self, request: pb.DeleteRequest, context: Context) -> empty_pb2.Empty:
        state = _table(request.properties)
        with _reporting(context, state):
            kinds.for_urn(request.urn).delete(revealed(state))
            if kinds.is_identity(request.urn):
                owners.forget(request.id)
        return empty_pb2.Empty()


def main() -> None:
    logs.set_up()
    waiting.is_shown = False
    plugin.serve(provider_pb2_grpc.add_ResourceProviderServicer_to_server, Provider(), threads=600)
