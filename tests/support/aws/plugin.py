"""Stands in for `pulumi-resource-aws`: Pulumi's protocol in front of the Terraform provider.

It does not have the real bridge's own defaults. Like the bridge, it names what the program leaves unnamed.
"""

import contextlib
import json
import secrets

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from tests.support.aws import terraform
from tpi.components.plugin.properties import plain
from tpi.formats.unknowns import UNKNOWN
from tpi.tools import plugin

NAMED = ("SecurityGroup", "LaunchTemplate", "PlacementGroup", "Role", "InstanceProfile")
_SETTINGS = ("region", "allowedAccountIds")


def _values(struct):
    return plain(json_format.MessageToDict(struct))


def _struct(values):
    return json_format.ParseDict(values, struct_pb2.Struct())


def _token(request):
    return request.urn.split("::")[2].rpartition("$")[2]


def _state(struct):
    return json.loads(_values(struct)["terraformState"])


def _properties(inputs, state):
    return _struct(inputs | terraform.outputs_of(state["values"]) | {"terraformState": json.dumps(state)})


def _foreseen(inputs, values):
    unknown = {terraform.camel(name): UNKNOWN for name, value in values.items() if value == terraform.NOT_KNOWN}
    return _struct(unknown | inputs | terraform.outputs_of(values))


@contextlib.contextmanager
def _reporting(context):
    try:
        yield
    except terraform.Refused as refusal:
        context.abort(grpc.StatusCode.UNKNOWN, str(refusal))


class StandIn(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self):
        self.terraform = terraform.Provider()

    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version="7.51.1")

    def CheckConfig(self, request, context):
        return pb.CheckResponse(inputs=request.news)

    def DiffConfig(self, request, context):
        old, new = ([_values(side).get(key) for key in _SETTINGS] for side in (request.old_inputs, request.news))
        return (
            pb.DiffResponse(replaces=["region"]) if old != new else pb.DiffResponse(changes=pb.DiffResponse.DIFF_NONE)
        )

    def Configure(self, request, context):
        region, accounts = (_values(request.args)[key] for key in _SETTINGS)
        retries = int(float(_values(request.args)["maxRetries"]))
        with _reporting(context):
            self.terraform.configure(
                {"region": region, "allowedAccountIds": json.loads(accounts), "maxRetries": retries}
            )
        return pb.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request, context):
        return empty_pb2.Empty()

    def Check(self, request, context):
        inputs = _values(request.news)
        if _token(request).rpartition(":")[2] in NAMED:
            made_up = f"{request.urn.rpartition('::')[2]}-{request.randomSeed.hex()[:7] or secrets.token_hex(4)}"
            inputs.setdefault("name", _values(request.olds).get("name", made_up))
        with _reporting(context):
            self.terraform.validate(_token(request), inputs)
        return pb.CheckResponse(inputs=_struct(inputs))

    def Diff(self, request, context):
        with _reporting(context):
            plan = self.terraform.plan(
                _token(request), _values(request.news), _state(request.olds), request.ignoreChanges
            )
        changed, replaced = ([terraform.camel(name) for name in names] for names in plan[1:])
        changes = pb.DiffResponse.DIFF_SOME if changed else pb.DiffResponse.DIFF_NONE
        return pb.DiffResponse(changes=changes, diffs=changed, replaces=replaced)

    def Create(self, request, context):
        inputs = _values(request.properties)
        with _reporting(context):
            if request.preview:
                return pb.CreateResponse(properties=_foreseen(inputs, self.terraform.plan(_token(request), inputs)[0]))
            state = self.terraform.apply(_token(request), inputs)
        return pb.CreateResponse(
            id=state["values"].get("id") or state["values"]["bucket"], properties=_properties(inputs, state)
        )

    def Update(self, request, context):
        inputs = _values(request.news)
        change = _token(request), inputs, _state(request.olds), request.ignoreChanges
        with _reporting(context):
            if request.preview:
                return pb.UpdateResponse(properties=_foreseen(inputs, self.terraform.plan(*change)[0]))
            return pb.UpdateResponse(properties=_properties(inputs, self.terraform.apply(*change)))

    def Read(self, request, context):
        token, inputs, its_id = _token(request), _values(request.inputs), request.id
        with _reporting(context):
            if "terraformState" in request.properties:
                state = self.terraform.read(token, _state(request.properties))
            elif state := self.terraform.find(token, its_id):  # An import. No other input is ever ignored and needed.
                its_id = state["values"].get("id") or state["values"]["bucket"]
                inputs = {key: state["values"].get(key) for key in ("name", "tags") if state["values"].get(key)}
        if not state:
            return pb.ReadResponse()
        return pb.ReadResponse(id=its_id, properties=_properties(inputs, state), inputs=_struct(inputs))

    def Delete(self, request, context):
        with _reporting(context):
            self.terraform.apply(_token(request), None, _state(request.properties))
        return empty_pb2.Empty()


if __name__ == "__main__":
    plugin.serve(provider_pb2_grpc.add_ResourceProviderServicer_to_server, StandIn(), threads=64)
