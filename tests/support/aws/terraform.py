"""The Terraform provider that pulumi-aws wraps, driven over its own protocol with Pulumi's names."""

import ctypes
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import msgpack

from tests.support.processes import run
from tpi import paths
from tpi.formats.unknowns import UNKNOWN

VERSION = "6.46.0"
NOT_KNOWN = msgpack.ExtType(0, b"\0")

_COOKIE = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
_SINGLE, _SET = 1, 3

sys.path.append(str(Path(__file__).parent))
pb, services = grpc.protos_and_services("tfplugin5.proto")
sys.path.pop()


class Refused(Exception):
    state = None  # Of what was half made.


def _folder():
    return paths.cache() / f"test-terraform-aws-{VERSION}"


def ensure():
    """Install the provider from conda-forge, and save its schemas, once."""
    if (_folder() / "schemas").exists():
        return
    assert shutil.which("micromamba"), "These tests need micromamba, to install terraform-provider-aws."
    command = ["micromamba", "create", "-yq", "-p", _folder(), "-c", "conda-forge", f"terraform-provider-aws={VERSION}"]
    run(*command)

    def block(it):
        attributes = {a.name: {"type": json.loads(a.type), "computed": a.computed} for a in it.attributes}
        return attributes | {b.name: {"block": block(b.block), "nesting": b.nesting} for b in it.blocks}

    with Provider() as provider, tempfile.TemporaryDirectory(dir=_folder()) as work:
        schemas = provider.rpc.GetSchema(pb.Empty())
        (draft := Path(work, "schemas")).mkdir()
        for name, schema in {"provider": schemas.provider, **schemas.resources}.items():
            (draft / name).write_text(json.dumps(block(schema.block)))
        draft.rename(_folder() / "schemas")


def _squashed(name):
    return name.replace("_", "").lower()


@functools.cache
def type_of(token):
    """aws:efs/fileSystem:FileSystem is aws_efs_file_system, and aws:ec2/vpc:Vpc is aws_vpc."""
    module, name = re.fullmatch(r"aws:(\w+)/\w+:(\w+)", token).groups()
    known = {_squashed(each): each for each in os.listdir(_folder() / "schemas")}
    guesses = map(_squashed, (f"aws{module}{name}", f"aws{name}", f"aws{module}{name}uration"))
    return next(known[guess] for guess in guesses if guess in known)


@functools.cache
def schema(name):
    return json.loads((_folder() / "schemas" / name).read_text())


def key_of(key, names):
    """Pulumi's names are in camel case, and plural for a list."""
    known, key = {_squashed(name): name for name in names}, _squashed(key)
    for guess in (key, key.removesuffix("s"), key.removesuffix("es")):
        if guess in known:
            return known[guess]
    raise Refused(f"Terraform has no argument like {key}")


def _value(value, kind):
    if value == UNKNOWN:
        return NOT_KNOWN
    if value is None or isinstance(kind, str):
        return value
    if kind[0] == "map":
        return {key: _value(item, kind[1]) for key, item in value.items()}
    return [_value(item, kind[1]) for item in (value if isinstance(value, list) else [value])]


def config_of(inputs, block):
    """Pulumi's inputs as a configuration, which names every field."""
    given, config = {key_of(key, block): value for key, value in inputs.items() if not key.startswith("__")}, {}
    for name, field in block.items():
        value = given.get(name)
        if "block" not in field or value == UNKNOWN:
            config[name] = _value(value, field.get("type"))
            continue
        items = [
            config_of(item, field["block"]) for item in (value if isinstance(value, list) else [value] * bool(value))
        ]
        config[name] = next(iter(items), None) if field["nesting"] == _SINGLE else items
    return config


def _proposed(prior, config, block):
    """What Terraform's core proposes: the configuration, with what the provider worked out kept."""
    if not prior or not isinstance(config, dict):
        return config
    merged = {}
    for name, field in block.items():
        old, new = prior.get(name), config[name]
        if "block" not in field:
            merged[name] = old if new is None and field["computed"] else new
        elif field["nesting"] == _SINGLE or new == NOT_KNOWN:
            merged[name] = _proposed(old, new, field["block"])
        elif field["nesting"] == _SET:
            merged[name] = [next((o for o in old or () if _proposed(o, n, field["block"]) == o), n) for n in new]
        else:
            merged[name] = [
                _proposed((old or ())[i] if i < len(old or ()) else None, n, field["block"]) for i, n in enumerate(new)
            ]
    return merged


def _pack(value):
    return pb.Value(msgpack=msgpack.packb(value))


def _unpack(value):
    return msgpack.unpackb(value.msgpack, ext_hook=lambda *_: NOT_KNOWN) if value.msgpack else None


def _checked(reply, state=None):
    errors = [
        f"{'.'.join(step.name for step in each.path.steps)} {each.summary} {each.detail}".strip()
        for each in reply.diagnostics
        if each.severity == 1
    ]
    if errors:
        refusal = Refused("; ".join(errors))
        refusal.state = state
        raise refusal
    return reply


def _state(reply):
    """As it is kept between calls: the values, and what only the provider understands."""
    values = _unpack(reply.state)
    return values and {"values": values, "private": reply.private.hex(), "identity": reply.identity.hex()}


def _opaque(state):
    return {key: bytes.fromhex(state[key]) for key in ("private", "identity") if state and state.get(key)}


class Provider:
    def __init__(self, environment=os.environ):
        self._environment, self._work = environment, tempfile.TemporaryDirectory(prefix="tf")
        variables = {"TF_PLUGIN_MAGIC_COOKIE": _COOKIE, "PLUGIN_PROTOCOL_VERSIONS": "5", "TMPDIR": self._work.name}
        self._process = subprocess.Popen(
            [next(_folder().glob("plugins/**/terraform-provider-aws*"))],
            env={**environment, **variables, "TF_LOG_SDK": "off", "TF_LOG_PROVIDER": "off"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(1, signal.SIGKILL),  # It ends with its parent.
        )
        address = "unix:" + self._process.stdout.readline().split("|")[3]
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self.rpc = services.ProviderStub(grpc.insecure_channel(address, options))
        self.rpc.ValidateResourceTypeConfig(pb.Named(name="nothing"))
        self._work.cleanup()  # Now that its socket is connected.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def configure(self, inputs):
        assert urlsplit(self._environment["AWS_ENDPOINT_URL"]).hostname == "127.0.0.1"
        local = {"skipMetadataApiCheck": "true", "s3UsePathStyle": True}
        _checked(
            self.rpc.Configure(pb.Named(name="1.11.5", config=_pack(config_of(inputs | local, schema("provider")))))
        )

    def validate(self, token, inputs):
        config = config_of(inputs, schema(type_of(token)))
        _checked(self.rpc.ValidateResourceTypeConfig(pb.Named(name=type_of(token), config=_pack(config))))

    def _plan(self, token, inputs, state, ignored):
        block, prior = schema(type_of(token)), state and state["values"]
        config = None if inputs is None else config_of(inputs, block)
        for name in (key_of(path, block) for path in ignored if prior and "." not in path):
            config[name] = prior[name]
        values = {"prior": _pack(prior), "config": _pack(config), "type": type_of(token)}
        request = pb.ToPlan(**values, proposed=_pack(_proposed(prior, config, block)), **_opaque(state))
        return values, _checked(self.rpc.PlanResourceChange(request))

    def plan(self, token, inputs, state=None, ignored=()):
        """The values afterwards, the fields that change, and those of them that force a replacement."""
        planned = self._plan(token, inputs, state, ignored)[1]
        after, before = _unpack(planned.state), state["values"] if state else {}
        changed = sorted(name for name in after if not _same(after[name], before.get(name)))
        return after, changed, sorted({path.steps[0].name for path in planned.replace} & set(changed))

    def apply(self, token, inputs, state=None, ignored=()):
        """`inputs` None deletes it."""
        values, planned = self._plan(token, inputs, state, ignored)
        carried = _opaque({"private": planned.private.hex(), "identity": planned.identity.hex()})
        reply = self.rpc.ApplyResourceChange(pb.ToApply(**values, planned=planned.state, **carried))
        return _state(_checked(reply, _state(reply)))

    def read(self, token, state):
        return _state(
            _checked(
                self.rpc.ReadResource(pb.ToRead(type=type_of(token), state=_pack(state["values"]), **_opaque(state)))
            )
        )

    def find(self, token, its_id):
        """As an import does it."""
        reply = _checked(self.rpc.ImportResourceState(pb.ToImport(type=type_of(token), id=its_id)))
        return self.read(token, _state(reply.resources[0]))


def _same(a, b):
    """The provider's older resources do not tell nothing from an empty value, or keep a set's order."""
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_same(a.get(key), b.get(key)) for key in a.keys() | b.keys())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(any(_same(x, y) for y in b) for x in a)
    return a == b or not (a or b)


def camel(name):
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def outputs_of(values):
    """The fields that hold one value, by Pulumi's names. tpi reads no others."""
    return {camel(k): v for k, v in values.items() if isinstance(v, str | int | float | bool) and k != "id"}
