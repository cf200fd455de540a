"""Values that a fusion reads from outside its arguments: each is watched, or reading it is refused."""

import contextlib
import cProfile
import dataclasses
import functools
import gc
import logging
import re
import signal
import sys
import textwrap
import threading
import time
import types
import weakref

import pytest

import redsched as rs
from redsched.frontend.captures import freeze, record

PRELUDE = """
import array, collections, contextlib, contextvars, copy, ctypes, dataclasses, datetime, enum, fractions, functools
import importlib, io, itertools, logging, math, operator, os, queue, random, re, sys, threading, time, types, typing
import warnings, weakref
import numpy as np
import redsched as rs

class Box:
    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)

@dataclasses.dataclass
class Config:
    gain: float = 2
    step: int = 0

box, config, table = Box(gain=2, step=0), Config(), {"gain": 2, "step": 0}
"""


def program(setup, expression):
    """Returns the globals of a module without a source file, in which `read()` gives the expression's value."""
    scope = {"__name__": "program"}
    exec(PRELUDE, scope)
    exec(textwrap.dedent(setup), scope)
    exec(compile(f"\n\ndef read(): return {expression}", "reader.py", "exec"), scope)
    return scope


def traced(function):
    return record(function, [function])


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("CAPTURED_GAIN", "2")
    monkeypatch.setitem(sys.modules, "captured_settings", types.ModuleType("captured_settings"))
    sys.modules["captured_settings"].gain = 2


BOX, CONFIG, TABLE = "box.gain = {}", "config.gain = {}", "table['gain'] = {}"
SETTINGS = "sys.modules['captured_settings'].gain = {}"
METHOD = "class A:\n def {}: return self.gain\na = A(); a.gain = 2"

# Each is (setup, an expression that gives 2, a statement that makes it give another number).
WATCHED = {
    "global": ("gain = 2", "gain", "gain = {}"),
    "global of a helper": ("gain = 2\ndef helper(): return gain", "helper()", "gain = {}"),
    "helper": ("helper = lambda: 2", "helper()", "helper = lambda: {}"),
    "helper's code": ("helper = lambda: 2", "helper()", "helper.__code__ = (lambda: {}).__code__"),
    "shadowed builtin": ("", "abs(2)", "abs = lambda _: {}"),
    "closure": ("f = (lambda gain: lambda: gain)(2)", "f()", "f.__closure__[0].cell_contents = {}"),
    "inner closure": ("f = (lambda t: lambda: (lambda: t['gain'])())(table)", "f()", TABLE),
    "comprehension": ("", "[box.gain for _ in range(1)][0]", BOX),
    "default": ("def f(gain=2): return gain", "f()", "f.__defaults__ = ({},)"),
    "mutable default": ("def f(t=table): return t['gain']", "f()", TABLE),
    "keyword default": ("def f(*, gain=2): return gain", "f()", "f.__kwdefaults__['gain'] = {}"),
    "function attribute": ("def f(): pass\nf.gain = 2", "f.gain", "f.gain = {}"),
    "attribute": ("", "box.gain", BOX),
    "nested attribute": ("outer = Box(inner=box)", "outer.inner.gain", BOX),
    "replaced holder": ("outer = Box(inner=box)", "outer.inner.gain", "outer.inner = Box(gain={})"),
    "replaced __dict__": ("", "box.gain", "box.__dict__ = dict(gain={})"),
    "replaced class": ("class A: gain = 2\na = A()", "a.gain", "a.__class__ = type('B', (), dict(gain={}))"),
    "handed to a helper": ("def f(b): return b.held['gain']\nb = Box(held=table)", "f(b)", TABLE),
    "returned by a helper": ("def f(): return box", "f().gain", BOX),
    "either of two": ("", "(box if config.step == 0 else config).gain", BOX),
    "class attribute": ("class A: gain = 2", "A.gain", "A.gain = {}"),
    "inherited": ("class A: gain = 2\nclass B(A): pass", "B().gain", "A.gain = {}"),
    "shadowed in a subclass": ("class A: gain = 2\nclass B(A): pass", "B.gain", "B.gain = {}"),
    "shadowed in an instance": ("class A: gain = 2\na = A()", "a.gain", "a.gain = {}"),
    "metaclass": ("class M(type): gain = 2\nclass A(metaclass=M): pass", "A.gain", "M.gain = {}"),
    "super": ("class A: gain = 2\nclass B(A):\n def f(self): return super().gain", "B().f()", "A.gain = {}"),
    "slot": ("class A: __slots__ = ('gain',)\na = A(); a.gain = 2", "a.gain", "a.gain = {}"),
    "method": (METHOD.format("f(self)"), "a.f()", "a.gain = {}"),
    "bound method": (METHOD.format("f(self)") + "; f = a.f", "f()", "a.gain = {}"),
    "replaced method": (METHOD.format("f(self)"), "a.f()", "A.f = lambda self: {}"),
    "__call__": (METHOD.format("__call__(self)"), "a()", "a.gain = {}"),
    "replaced __call__": (METHOD.format("__call__(self)"), "a()", "A.__call__ = lambda self: {}"),
    "__getitem__": (METHOD.format("__getitem__(self, key)"), "a[0]", "a.gain = {}"),
    "__index__": (METHOD.format("__index__(self)"), "int(a)", "a.gain = {}"),
    "__getattr__": ("class A:\n def __getattr__(self, name): return table[name]\na = A()", "a.gain", TABLE),
    "__getattribute__": (
        "class A:\n def __getattribute__(self, name): return super().__getattribute__('_' + name)\na = A(); a._g = 2",
        "a.g",
        "a._g = {}",
    ),
    "property": ("class A:\n p = property(lambda self: self.gain)\na = A(); a.gain = 2", "a.p", "a.gain = {}"),
    "class method": ("class A:\n gain = 2\n f = classmethod(lambda cls: cls.gain)", "A.f()", "A.gain = {}"),
    "descriptor": (METHOD.format("__get__(self, *_)") + "\nclass B: p = a", "B().p", "a.gain = {}"),
    "dataclass": ("", "config.gain", CONFIG),
    "asdict": ("", "dataclasses.asdict(config)['gain']", CONFIG),
    "astuple": ("", "dataclasses.astuple(config)[0]", CONFIG),
    "replace": ("", "dataclasses.replace(config, step=1).gain", CONFIG),
    "dataclass equality": ("", "2 if config == Config() else 5", CONFIG),
    "namespace equality": ("n = types.SimpleNamespace(g=2)", "2 if n == type(n)(g=2) else 5", "n.g = {}"),
    "copy": ("copy.copy(box)", "copy.copy(box).gain", BOX),
    "deep copy": ("", "copy.deepcopy(table)['gain']", TABLE),
    "named tuple": ("n = collections.namedtuple('N', 'held')(box)", "n.held.gain", BOX),
    "enum": ("E = enum.Enum('E', dict(A=table))", "E.A.value['gain']", TABLE),
    "item": ("", "table['gain']", TABLE),
    "item by a variable": ("key = 'gain'", "table[key]", TABLE),
    "item by a condition": ("", "table['gain' if box else 'step']", TABLE),
    "absent item": ("", "table.get('other', 2)", "table['other'] = {}"),
    "membership": ("", "5 if 'other' in table else 2", "table['other'] = {}"),
    "values": ("", "sum(table.values())", TABLE),
    "keywords": ("def f(gain, step): return gain", "f(**table)", TABLE),
    "bound C method": ("get = table.get", "get('gain')", TABLE),
    "dict view": ("view = table.values()", "max(view)", TABLE),
    "mapping proxy": ("proxy = types.MappingProxyType(table)", "proxy['gain']", TABLE),
    "chain map": ("chain = collections.ChainMap({}, table)", "chain['gain']", TABLE),
    "dict with attributes": ("class D(dict): __getattr__ = dict.get\nd = D(gain=2)", "d.gain", "d['gain'] = {}"),
    "object as a key": ("d = {box: 0}", "next(iter(d)).gain", BOX),
    "list": ("items = [1, 2]", "items[-1]", "items.append({})"),
    "list that is also appended to": ("items = [2]", "items.append(0) or items[0]", "items[0] = {}"),
    "list in a tuple": ("items = ([2],)", "sum(items[0])", "items[0][0] = {}"),
    "set": ("items = {2}", "max(items)", "items.add({})"),
    "deque": ("items = collections.deque([2])", "items[0]", "items.appendleft({})"),
    "bytearray": ("items = bytearray([2])", "items[0]", "items[0] = {}"),
    "array": ("items = array.array('i', [2])", "items.tolist()[0]", "items[0] = {}"),
    "ctypes": ("number = ctypes.c_int(2)", "number.value", "number.value = {}"),
    "NumPy element": ("a = np.full(10**5, 2)", "a[77777]", "a[77777] = {}"),
    "NumPy view": ("base = np.full(4, 2); a = base[::2]", "np.max(a)", "base[2] = {}"),
    "NumPy shape": ("a = np.zeros(2)", "a.shape[0]", "a = np.zeros({})"),
    "NumPy objects": ("a = np.array([box])", "a[0].gain", BOX),
    "NumPy polynomial": ("p = np.poly1d([2])", "p(1)", "p.coeffs[0] = {}"),
    "vectorized closure": ("f = np.vectorize((lambda b: lambda _: b.gain)(box), 'i'); f(0)", "f(0)", BOX),
    "closure in a ufunc": ("f = np.frompyfunc((lambda b: lambda _: b.gain)(box), 1, 1)", "f(0)", BOX),
    "mock": ("import unittest.mock\nm = unittest.mock.Mock(spec=dict, gain=2)", "m.gain", "m.gain = {}"),
    "NumPy record": ("a = np.array([(2,)], [('g', 'i4')]); r = a[0]", "r['g']", "a['g'] = {}"),
    "getattr": ("", "getattr(box, 'gain')", BOX),
    "getattr's default": ("", "getattr(box, 'other', 2)", "box.other = {}"),
    "getattr beside a call": ("", "getattr(box, max('gain', 'a'), max('step', 'a'))", BOX),
    "local getattr": ("def f(get=getattr): return get(box, 'gain')", "f()", BOX),
    "default of a method": ("class A:\n def f(self, t=table): return t['gain']", "A().f()", TABLE),
    "function in a table": ("acts = dict(f=lambda: 2)", "acts['f']()", "acts['f'] = lambda: {}"),
    "object in a default dict": ("d = collections.defaultdict(lambda: box)\nd[0]", "d[0].gain", BOX),
    "template": ("", "int('%(gain)s' % table)", TABLE),
    "slice": ("items = [1, 2]", "items[1:][0]", "items[1] = {}"),
    "unpacking": ("items = [2]", "(lambda gain: gain)(*items)", "items[0] = {}"),
    "class body": ("def f():\n class A: g = box.gain\n return A.g", "f()", BOX),
    "exception": ("def f():\n try: raise KeyError(box)\n except KeyError as e: return e.args[0].gain", "f()", BOX),
    "partial method": ("class A: f = functools.partialmethod(lambda s, b: b.gain, box)", "A().f()", BOX),
    "cached property": ("class A: p = functools.cached_property(lambda s: 2)\na = A(); a.p", "a.p", "a.p = {}"),
    "module's __getattr__": ("m = types.ModuleType('m'); m.__getattr__ = lambda n: table[n]", "m.gain", TABLE),
    "getattr of a module": ("import captured_settings as s", "getattr(s, 'GAIN'.lower())", SETTINGS),
    "nested fusion": ("f = rs.fusion(lambda: box.gain)", "f.__wrapped__()", BOX),
    "JSON": ("import json", "json.loads(json.dumps(table))['gain']", TABLE),
    "pickle": ("import pickle\nn = types.SimpleNamespace(g=2)", "pickle.loads(pickle.dumps(n)).g", "n.g = {}"),
    "getattr in a loop": ("", "sum(getattr(box, name) for name in ('step', 'gain'))", BOX),
    "getattr of a computed name": ("", "getattr(box, 'GAIN'.lower())", BOX),
    "getattr called from C": ("outer = Box(b=box)", "functools.reduce(getattr, 'b.gain'.split('.'), outer)", BOX),
    "hasattr": ("", "5 if hasattr(box, 'OTHER'.lower()) else 2", "box.other = {}"),
    "vars": ("", "vars(box)['gain']", BOX),
    "all of vars": ("", "sum(vars(box).values())", BOX),
    "__dict__": ("", "box.__dict__['gain']", BOX),
    "globals": ("gain = 2", "globals()['gain']", "gain = {}"),
    "globals by a computed name": ("gain = 2", "globals()['GAIN'.lower()]", "gain = {}"),
    "eval": ("", "eval('box.gain')", BOX),
    "attrgetter": ("get = operator.attrgetter('gain')", "get(box)", BOX),
    "new attrgetter": ("", "operator.attrgetter('gain')(box)", BOX),
    "methodcaller": (METHOD.format("f(self)"), "operator.methodcaller('f')(a)", "a.gain = {}"),
    "format": ("", "int('{0.gain}'.format(box))", BOX),
    "match": ("def f():\n match box:\n  case Box(gain=g): return g", "f()", BOX),
    "match by position": ("def f():\n match config:\n  case Config(g): return g", "f()", CONFIG),
    "partial": ("f = functools.partial(lambda b: b.gain, box)", "f()", BOX),
    "partial's keyword": ("f = functools.partial(lambda g: g, g=2)", "f()", "f.keywords['g'] = {}"),
    "decorated": ("@contextlib.contextmanager\ndef c(): yield\n@c()\ndef f(b=box): return b.gain", "f()", BOX),
    "single dispatch": ("f = functools.singledispatch(lambda _, b=box: b.gain); f(0)", "f(0)", BOX),
    "cached object": ("f = functools.lru_cache(lambda: Box(gain=2)); f()", "f().gain", "f().gain = {}"),
    "cleared cache": ("f = functools.cache(lambda: box.gain); f()", "f()", BOX + "; f.cache_clear()"),
    "new generator": ("def f(): yield box.gain", "next(f())", BOX),
    "callback from C": ("", "max(map(lambda b: b.gain, [box]))", BOX),
    "weak reference": ("ref = weakref.ref(box)", "ref().gain", BOX),
    "weak proxy": ("proxy = weakref.proxy(box)", "proxy.gain", BOX),
    "context variable": ("v = contextvars.ContextVar('v', default=2)", "v.get()", "v.set({})"),
    "thread local": ("local = threading.local(); local.gain = 2", "local.gain", "local.gain = {}"),
    "module": ("import captured_settings", "captured_settings.gain", SETTINGS),
    "import": ("def f():\n import captured_settings as s\n return s.gain", "f()", SETTINGS),
    "from import": ("def f():\n from captured_settings import gain\n return gain", "f()", SETTINGS),
    "import_module": ("", "importlib.import_module('captured_settings').gain", SETTINGS),
    "__import__": ("", "__import__('captured_settings').gain", SETTINGS),
    "sys.modules": ("", "sys.modules['captured_settings'].gain", SETTINGS),
    "environment": ("", "int(os.environ['CAPTURED_GAIN'])", "os.environ['CAPTURED_GAIN'] = '{}'"),
    "getenv": ("", "int(os.getenv('CAPTURED_GAIN'))", "os.environ['CAPTURED_GAIN'] = '{}'"),
    "logger's level": ("log = logging.Logger('l', 2)", "log.getEffectiveLevel()", "log.setLevel({})"),
    "event": ("event = threading.Event()", "5 if event.is_set() else 2", "event.set()"),
}

# Each is (setup, expression, what the refusal names).
REFUSED = {
    "clock": ("", "time.time()", r"time\(\)"),
    "clock called from C": ("now = functools.partial(time.monotonic)", "now()", r"monotonic\(\)"),
    "date": ("", "datetime.datetime.now().second", r"datetime.now\(\)"),
    "file": ("", "open(os.devnull).close()", r"open\(\)"),
    "file's size": ("", "os.path.getsize(os.devnull)", r"stat\(\)"),
    "open file": ("file = io.StringIO('2')", "file.read()", "'file', a StringIO"),
    "lines of a file": ("file = io.BufferedReader(io.BytesIO(b'2'))", "list(file)", "'file', a BufferedReader"),
    "random": ("", "random.random()", "random"),
    "random's Python functions": ("", "random.gauss(0, 1)", "random"),
    "outside Random": ("rng = random.Random(1)", "rng.randint(0, 9)", "'rng'"),
    "unseeded Random": ("", "random.Random().random()", "no seed"),
    "NumPy's random": ("", "np.random.rand()", "np.random.rand"),
    "NumPy's generator": ("holder = Box(rng=np.random.default_rng(1))", "holder.rng.normal()", "'rng'"),
    "unseeded NumPy generator": ("", "np.random.default_rng().normal()", "urandom"),
    "file by its path": ("import pathlib", "pathlib.Path(os.devnull).read_text()", r"open\(\)"),
    "NumPy's bit generator": ("bits = np.random.PCG64(1)", "bits.random_raw()", "'bits'"),
    "caller's variables": ("", "sys._getframe(1).f_locals", "the variables of a frame"),
    "counter": ("steps = itertools.count()", "next(steps)", "'steps', a count"),
    "iterator in a list": ("items = [iter([2])]", "[sum(each) for each in items]", "'items', a list_iterator"),
    "generator": ("steps = (n for n in range(9))", "next(steps)", "'steps', a generator"),
    "queue": ("jobs = queue.SimpleQueue()", "jobs.qsize()", "'jobs', a SimpleQueue"),
    "GPU array": ("class A: __cuda_array_interface__ = {}\na = A()", "str(a)", "'a', a A"),
    "thread": ("worker = threading.Thread(target=int)", "worker.start()", "thread"),
    "iterator under a computed name": ("box.steps = iter([2])", "next(getattr(box, 'STEPS'.lower()))", "'steps'"),
    "cycle": ("signs = itertools.cycle([1, -1])", "next(signs)", "'signs', a cycle"),
}

# Each is (setup, expression, a statement that changes only what the expression does not read).
UNREAD = {
    "global": ("step = 0", "box.gain", "step += 1"),
    "field": ("", "box.gain", "box.step += 1"),
    "new field": ("", "box.gain", "box.other = 1"),
    "field of a helper's argument": ("def f(c): return c.gain", "f(config)", "config.step += 1"),
    "field of self": (METHOD.format("f(self)"), "a.f()", "a.step = 1"),
    "field of a namespace": ("n = types.SimpleNamespace(g=2, step=0)", "n.g", "n.step += 1"),
    "slot": ("class A: __slots__ = 'gain', 'step'\na = A(); a.gain = 2", "a.gain", "a.step = 1"),
    "field beside getattr": ("def f(name): return getattr(box, name, None)", "f('gain')", "box.step += 1"),
    "field beside a format": ("", "'step {0.gain}'.format(box)", "box.step += 1"),
    "item": ("", "table['gain']", "table['step'] += 1"),
    "item beside get": ("", "table.get('gain', box.gain)", "table['step'] += 1"),
    "item beside in": ("", "'gain' in table", "table['step'] += 1"),
    "item of a field": ("b = Box(held=table)", "b.held['gain']", "table['step'] += 1"),
    "iterator beside an item": ("table['i'] = iter([1])\ndef f(t): return t['gain']", "f(table)", "next(table['i'])"),
    "array's values": ("a = np.zeros(4)", "a.shape[0]", "a += 1"),
    "environment": ("", "os.getenv('CAPTURED_OTHER')", "os.environ['CAPTURED_GAIN'] = '3'"),
    "equal value": ("gain = 2.5", "gain", "gain = float('2.5')"),
    "iterator in a field": ("box.batches = iter([1])", "box.gain", "next(box.batches)"),
    "list of traces": ("traces = []", "traces.append(1)", "read()"),
    "list of traces in a field": ("box.traces = []", "box.traces.append(box.gain)", "read(); box.traces.clear()"),
    "count of traces": ("n = 0\ndef f():\n global n\n n += 1", "f()", "read()"),
    "count in a field": ("def f(): box.step += 1", "f() or box.gain", "read()"),
    "count in an item": ("def f(): table['step'] += 1", "f() or table['gain']", "read()"),
    "count in a list": ("n = [0]\ndef f(): n[0] += 1", "f()", "read()"),
    "cache's other results": ("f = functools.lru_cache(lambda n: n)", "f(1)", "f(2)"),
    "math": ("", "math.sqrt(math.pi) + float(fractions.Fraction(1, 3))", "box.step += 1"),
    "NumPy": ("", "np.sqrt(np.float32(box.gain)) + np.finfo(np.float16).eps + np.prod((2, 3))", "box.step += 1"),
    "enum": ("E = enum.IntFlag('E', 'A B')", "(E.A | E(2)).value + E['A'] + box.gain", "box.step += 1"),
    "typing": ("", "isinstance(box.gain, typing.Sequence), typing.cast(list[int], 1)", "box.step += 1"),
    "regular expression": ("pattern = re.compile('a')", "pattern.match('a'), re.sub('b', '', 'b')", "re.purge()"),
    "print": ("", "print(config, file=sys.stderr), sys.stdout.write('')", "config.step += 1"),
    "logging": ("log = logging.getLogger('l')", "log.error('%s', config), logging.info('')", "config.step += 1"),
    "warning": ("", "warnings.warn('traced') or box.gain", "box.step += 1"),
    "lock": ("lock = threading.Lock()\ndef f():\n with lock: return box.gain", "f()", "box.step += 1"),
    "seeded Random": ("", "random.Random(3).gauss(0, box.gain)", "random.random()"),
    "seeded NumPy generator": ("", "np.random.default_rng(3).normal()", "np.random.rand()"),
    "new iterator": ("", "next(itertools.count(box.gain))", "box.step += 1"),
    "first import": (
        "sys.modules.pop('colorsys', 0)\ndef f():\n import colorsys\n return colorsys.ONE_THIRD",
        "f()",
        "",
    ),
}


@pytest.mark.parametrize("way", WATCHED)
def test_a_change_is_noticed(way):
    setup, expression, change = WATCHED[way]
    scope = program(setup, expression)
    value, watch = traced(scope["read"])
    assert (value, watch.holds(), watch.is_constant) == (2, True, False)
    exec(change.format(5), scope)
    assert not watch.holds()
    value, watch = traced(scope["read"])
    assert (value, watch.holds()) == (5, True)


@pytest.mark.parametrize("way", REFUSED)
def test_what_cannot_be_watched_is_refused_at_its_line(way):
    setup, expression, named = REFUSED[way]
    with pytest.raises(rs.TraceError, match=rf"^reader.py:3: this fusion reads .*{named}.*as an argument"):
        traced(program(setup, expression)["read"])


@pytest.mark.filterwarnings("ignore:traced")
@pytest.mark.parametrize("way", UNREAD)
def test_what_is_not_read_is_not_watched(way):
    setup, expression, change = UNREAD[way]
    scope = program(setup, expression)
    _, watch = traced(scope["read"])
    exec(change, scope)
    assert watch.holds()


def test_a_watch_holds_again_when_the_old_value_is_back():
    scope = program("", "box.gain")
    _, watch = traced(scope["read"])
    verdicts = []
    for scope["box"].gain in (2.0, 2, True, None, 2):
        verdicts.append(watch.holds())
    del scope["box"].gain
    assert (verdicts, watch.holds()) == ([False, True, False, False, True], False)


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("def bump(): box.step += 1\ndef use(): return box.step", "bump() or use()"),
        ("items = []; alias = items\ndef use(): return len(alias)", "items.append(0) or use()"),
        ("items = [1, 2]", "items.pop()"),
        ("items = [1, 2]; take = functools.partial(list.pop, items)", "take()"),
    ],
)
def test_a_body_that_changes_what_it_reads_is_traced_again(setup, expression):
    assert not traced(program(setup, expression)["read"])[1].holds()


def test_a_refusal_cannot_be_caught_by_the_body():
    scope = program("def f():\n try: return time.time()\n except Exception: return 0", "f()")
    with pytest.raises(rs.TraceError, match="time"):
        traced(scope["read"])


def test_a_function_that_reads_nothing_needs_no_check():
    function = lambda x, axis=-1: x.conjugate() * 2  # noqa: E731
    assert record(lambda: None, [function, 1, "a", (2.0, None), rs.float32])[1].is_constant
    assert record(functools.partial(function, 1), [function])[1].is_constant


def test_a_static_argument_is_watched():
    holder, function = types.SimpleNamespace(gains=[2], step=0), lambda holder: holder.gains[0]
    _, watch = record(functools.partial(function, holder), [function, holder])
    holder.step += 1
    assert watch.holds()
    holder.gains[0] = 3
    assert not watch.holds()


def test_a_debugger_and_a_profiler_keep_their_hooks():
    read, lines = program("", "box.gain")["read"], []

    def debugger(frame, event, argument):
        lines.append((frame.f_code.co_filename, event))
        return debugger

    earlier = sys.gettrace()
    sys.settrace(debugger)
    try:
        with cProfile.Profile() as profile:
            _, watch = traced(read)
            read()
    finally:
        sys.settrace(earlier)
    assert watch.holds() and lines.count(("reader.py", "line")) == 2
    assert any(entry.code is read.__code__ for entry in profile.getstats())


def test_a_trace_that_lost_the_hook_serves_once():
    assert not traced(program("", "sys.setprofile(None) or box.gain")["read"])[1].holds()


def test_another_thread_is_not_seen():
    scope = program("go, done = threading.Lock(), threading.Lock()", "(go.release(), done.acquire(), box.gain)")
    scope["go"].acquire(), scope["done"].acquire()
    other = threading.Thread(target=exec, args=("go.acquire(); box.step += time.time(); done.release()", scope))
    other.start()
    _, watch = traced(scope["read"])
    other.join()
    assert watch.holds() and scope["box"].step


@dataclasses.dataclass
class Options:
    gain: object = 1


def test_keys_tell_apart_what_a_trace_can():
    values = [1, 1.0, True, 0.0, -0.0, "1", None, (1,), (1.0,), [1], {1}, {1: 1}, {1: 1.0}, Options(1), Options(1.0)]
    values += [{"a": 1, "b": 1}, {"b": 1, "a": 1}, re.I, 2, logging.Filter(), logging.Filter(), rs.abs, rs.exp]
    assert len({freeze(value) for value in values}) == len(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: float("nan"),
        lambda: [1, {"a": (2.0, slice(3))}],
        lambda: Options([1]),
        lambda: types.SimpleNamespace(gain=1),
        lambda gain=2: lambda x: x * gain,
        lambda: functools.partial(max, 1),
        lambda: (items := [], items.append(items))[0],
    ],
)
def test_equal_values_that_are_made_afresh_have_one_key(make):
    assert len({freeze(make()), freeze(make())}) == 1


def test_an_object_that_keeps_changing_does_not_keep_making_keys():
    options = Options()
    keys = [freeze(options) for options.gain in range(9)]
    assert len(set(keys)) == 2 and keys[0] == freeze(Options(0)) and keys[-1] != freeze(Options(8))


def test_the_garbage_collectors_callbacks_are_no_part_of_a_fusion():
    def on_collection(*_):
        time.time()

    gc.callbacks.append(on_collection)
    try:
        _, watch = traced(lambda: [[] for _ in range(10_000)])
    finally:
        gc.callbacks.remove(on_collection)
    assert watch.holds() and gc.isenabled()


def test_a_signals_handler_is_no_part_of_a_fusion():
    times = []
    earlier = signal.signal(signal.SIGUSR1, lambda *_: times.append(time.time()))
    try:
        _, watch = traced(functools.partial(signal.raise_signal, signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert times and watch.holds()


@pytest.mark.parametrize("expression", ["2", "box.gain", "table['gain']", "config.gain + 1 / 0", "time.time()"])
def test_a_trace_keeps_nothing_alive_that_it_did_not_read(expression):
    """Memory on a GPU would stay in use, and a CUDA graph that is freed during a later capture ends that."""
    scope = program("box.large, config.large, large = Box(), Box(), Box()", expression)
    references = [weakref.ref(each) for each in (scope["large"], scope["box"].large, scope["config"].large)]
    gc.disable()
    try:
        with contextlib.suppress(ZeroDivisionError, rs.TraceError):
            _, watch = traced(scope["read"])
            assert watch.holds()
        del scope["large"], scope["box"].large, scope["config"].large
        assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()


def test_a_function_that_shares_its_code_with_a_signals_handler_is_watched():
    scope = program("def wrap(f): return lambda *args: f(*args)\ngain = wrap(lambda: box.gain)", "gain()")
    earlier = signal.signal(signal.SIGUSR1, scope["wrap"](print))
    try:
        _, watch = traced(scope["read"])
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert watch.holds()
    scope["box"].gain = 3
    assert not watch.holds()
