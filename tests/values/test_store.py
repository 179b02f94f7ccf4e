"""What the store keeps on disk, and what damage, deletion and other agents do to it."""

import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_repl.agent.conversations.deletion import wipe
from agent_repl.kernel import stored
from agent_repl.memory.values import LARGE_BUFFER, ValueStore
from agent_repl.memory.values.files import BLOCK_SIZE, SEGMENT_SIZE
from agent_repl.memory.values.writer import LARGEST_TAIL

MB = 2**20
A, B, C, D = (letter * 24 for letter in "abcd")


def new_name():
    return os.urandom(12).hex()


def save(name, thing, like=None):
    upload = stored.Upload([name], like)
    pickle.Pickler(upload, 5).dump(thing)
    upload.finish()


def load(name):
    with stored.download(name) as file:
        return pickle.load(file)


def files(home):
    return sorted(path for path in (home / "values").glob("*/*"))


def disk(home):
    return sum(path.stat().st_blocks * 512 for path in (home / "values").rglob("*"))


def table(rows, seed=0):
    chance = random.Random(seed)
    return {f"key{row}": chance.randbytes(15).hex() for row in range(rows)}


EDGES = [0, 1, LARGEST_TAIL, LARGE_BUFFER, BLOCK_SIZE, SEGMENT_SIZE]
SIZES = st.builds(lambda edge, by: max(edge + by, 0), st.sampled_from(EDGES), st.integers(-1, 1))


@settings(max_examples=40)
@given(st.lists(st.tuples(SIZES, st.booleans()), max_size=5))
def test_any_run_of_writes_comes_back(store, writes):
    name, content = new_name(), b""
    upload = stored.Upload([name], next(iter(store.names()), None))
    for size, in_frames in writes:
        data = random.Random(size).randbytes(size)
        step = 2**16 if in_frames else size + 1
        for start in range(0, size + 1, step):
            upload.write(data[start : start + step])
        content += data
    upload.finish()
    store.delete(store.names().keys() - {name})
    assert stored.download(name).read() == content


def test_versions_of_a_dict_take_little_room_and_outlive_the_first(store, home):
    data, chance, versions, like = table(20_000), random.Random(1), {}, None
    for step in range(60):
        key = chance.choice(list(data))
        if step % 3:
            data[key if step % 3 == 1 else f"new{step}"] = "x" * step
        else:
            del data[key]
        save(name := new_name(), data, like)
        versions[like := name] = hash(tuple(data.items()))
    assert disk(home) < 2 * len(pickle.dumps(data))
    store.delete([first := next(iter(versions))])
    del versions[first]
    assert {name: hash(tuple(load(name).items())) for name in versions} == versions


def test_changes_that_renumber_shared_objects_are_paid_for_once(store, home):
    chance = random.Random(2)
    towns = [chance.randbytes(4).hex() for _ in range(500)]
    data = {row: [chance.randbytes(12), chance.choice(towns)] for row in range(20_000)}
    versions, like = {}, None
    for step in range(60):
        del data[step if step % 6 == 1 else 19_999 - step]
        save(name := new_name(), data, like)
        versions[like := name] = hash(pickle.dumps(data))
    assert disk(home) < 4 * len(pickle.dumps(data))
    for name, expected in versions.items():
        assert hash(pickle.dumps(load(name))) == expected
        store.delete([name])
    assert files(home) == []


def test_a_value_unlike_its_earlier_version_does_not_keep_that_on_disk(store, home):
    save(A, table(9000, seed=1))
    earlier = files(home)
    save(B, table(9000, seed=2), like=A)
    store.delete([A])
    assert not any(path.exists() for path in earlier)
    assert load(B) == table(9000, seed=2)


def test_a_new_column_costs_only_itself(store, home):
    import numpy
    import pandas

    frame = pandas.DataFrame(numpy.random.default_rng(0).random((200_000, 5)))
    save(A, frame)
    before = disk(home)
    save(B, frame)
    assert disk(home) - before < 20_000
    frame["new"] = frame[0] + 1
    save(C, frame)
    assert disk(home) - before < 1.1 * frame["new"].nbytes
    assert load(C).equals(frame)


def test_no_content_is_readable_on_disk(store, home):
    mark = os.urandom(20).hex()
    data = table(3000) | {"mark": mark}
    save(A, data)
    save(B, data | {"more": mark[::-1]}, like=A)
    save(C, mark * 30_000)
    stored.put([(D, mark.encode(), None)])
    for path in files(home):
        content = path.read_bytes()
        assert mark[:8].encode() not in content
        assert b"\x28\xb5\x2f\xfd" not in content[:100]  # nor merely compressed
        assert not path.stat().st_mode & 0o077


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


HARMS = {
    "a bit flipped": flip,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"\xff" * 5000),
    "swapped": lambda path: shutil.copy(next(p for p in path.parent.iterdir() if p != path), path),
    "removed": os.unlink,
}


@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_any_file_costs_only_its_values_and_storing_again_mends_it(store, home, harm):
    data = table(3000)
    things = {A: data, B: data | {"one": "more"}, C: os.urandom(BLOCK_SIZE + 9), D: "small"}
    needed_by = {}
    for name, thing in things.items():
        save(name, thing, like=A)
        needed_by = {path: {name} for path in files(home)} | needed_by
    [base] = (p for p in needed_by if needed_by[p] == {A} and p.parent.name == "blocks")
    needed_by[base].add(B)
    assert len(needed_by) == 8
    for path, lost in needed_by.items():
        HARMS[harm](path)
        store.prune([], [])
        for name, thing in things.items():
            if name in lost:
                with pytest.raises((stored.Damaged, stored.Missing)):
                    load(name)
            else:
                assert load(name) == thing
        for name in sorted(lost):
            save(name, things[name], like=A)
        assert {name: load(name) for name in things} == things


@pytest.mark.parametrize("like", [None, B])
def test_the_same_content_under_a_new_name_mends_a_value_whose_base_is_lost(store, home, like):
    save(A, table(3000))
    [base] = (home / "values/blocks").iterdir()
    save(B, table(3001), like=A)
    flip(base)
    save(C, table(3001), like)
    store.delete([C])
    assert load(B) == table(3001)


def test_a_read_after_damage_never_looks_like_the_end(store, home):
    save(A, os.urandom(BLOCK_SIZE))
    flip(next((home / "values/blocks").iterdir()))
    with stored.download(A) as file:
        for _attempt in range(2):
            with pytest.raises(stored.Damaged):
                file.read()


def test_a_name_keeps_its_first_content(store):
    save(A, "first")
    with pytest.raises(stored.StoreError, match="already stored"):
        stored.put([(A, b"second", None)])
    upload = stored.Upload([B, A])
    with pytest.raises(stored.StoreError, match="already stored"):
        upload.finish()
    assert load(A) == "first"
    assert not store.has(B)


def test_deleting_frees_all_but_what_is_shared(store, home):
    shared = os.urandom(MB)
    save(A, [shared, os.urandom(MB), table(3000)])
    save(B, [shared])
    store.delete([A, C, "../usage"])
    assert MB < disk(home) < 1.1 * MB
    assert load(B) == [shared]
    store.delete([B])
    assert files(home) == []


def test_pruning_goes_by_group_and_then_by_age(home, connect):
    store = connect(ValueStore(home, 5))
    assert not store.is_over_budget()
    names = [new_name() for _ in range(6)]
    for age, name in enumerate(names):
        assert store.is_over_budget() == (age == 5)
        save(name, os.urandom(MB))
        os.utime(home / "values/names" / name, (age, age))
    assert store.names() == {name: age for age, name in enumerate(names)}
    store.prune([names[5]], reversed(names[1:5]))
    assert store.names().keys() == {names[0], names[3], names[4]}
    assert not store.is_over_budget()


def test_the_usage_is_counted_again_if_its_file_is_lost(store, home):
    save(A, os.urandom(2 * MB))
    assert ValueStore(home, 1).is_over_budget()
    (home / "values/usage").unlink()
    assert ValueStore(home, 1).is_over_budget()
    assert not ValueStore(home, 3).is_over_budget()


def test_wiping_removes_the_store_and_later_values_use_the_new_secret(store, home, connect):
    save(A, 1)
    save(B, 2)
    wipe(home, keep_keys=True)
    assert not (home / "values").exists()
    save(C, 3)
    connect(ValueStore(home, 1000))
    assert load(C) == 3


def test_a_lost_secret_costs_the_old_values_and_a_damaged_one_is_named(store, home):
    save(A, 1)
    (home / "checkpoint-secret.json").write_text("{")
    with pytest.raises(stored.StoreError, match=r"checkpoint-secret\.json is damaged"):
        save(B, 2)
    (home / "checkpoint-secret.json").unlink()
    with pytest.raises(stored.Damaged):
        load(A)
    save(B, 2)
    assert load(B) == 2


def test_another_store_spares_an_upload_and_waits_for_it(store, home, connect):
    content = os.urandom(8 * MB)
    save(A, content)
    upload = stored.Upload([B])
    pickle.dump(content, upload, 5)
    other = connect(ValueStore(home, 1000))
    other.delete([A])
    threading.Timer(0.1, upload.finish).start()
    assert load(B) == content


def test_values_survive_another_store_that_deletes_their_twins(store, home):
    other, buffer = ValueStore(home, 1000), os.urandom(2 * MB)

    def work(seed):
        like = None
        for step in range(15):
            thing = [buffer, table(2000), seed, step]
            save(name := new_name(), thing, like)
            other.delete([like] if like else [])
            assert load(name) == thing
            like = name
            if step % 2:
                other.delete([name])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_the_hosts_memory_does_not_grow_with_the_value(store):
    buffer, frame = bytes(100 * MB), os.urandom(2**16)
    tracemalloc.start()
    try:
        upload = stored.Upload([A])
        upload.write(buffer)
        for _ in range(1600):
            upload.write(frame)
        upload.finish()
        with stored.download(A) as file:
            assert sum(map(len, iter(lambda: file.read(MB), b""))) == 200 * MB
        assert tracemalloc.get_traced_memory()[1] < 40 * MB
    finally:
        tracemalloc.stop()


ENDLESS_UPLOAD = """
import os
from agent_repl.kernel import stored
upload = stored.Upload(['b' * 24])
upload.write(os.urandom(9 << 20))
open('sent', 'w').close()
import time; time.sleep(100)
"""


def test_pruning_clears_what_a_killed_agent_left(store, home, workspace):
    save(A, os.urandom(MB))
    before = files(home)
    script = "import sys, agent_repl; list(agent_repl.Agent().eval(sys.argv[1]))"
    with subprocess.Popen([sys.executable, "-c", script, ENDLESS_UPLOAD]) as agent:
        while not (workspace / "sent").exists() and agent.poll() is None:
            time.sleep(0.01)
        agent.kill()
    assert disk(home) > 2 * MB
    with pytest.raises(stored.Missing):
        load(B)
    store.prune([], [])
    assert files(home) == before


FILLING = """
import os
from agent_repl.kernel import stored
def attempt(name, size):
    try:
        upload = stored.Upload([name * 24])
        upload.write(os.urandom(size))
        upload.finish()
    except stored.StoreError as error:
        print(error)
    try:
        print(len(stored.download(name * 24).read()))
    except stored.Missing:
        print('missing')
attempt('a', 20 << 20)
attempt('b', 5 << 20)
with open('filler', 'wb', buffering=0) as filler:
    try:
        while True: filler.write(bytes(4096))
    except OSError:
        attempt('c', 10)
        print(len(stored.download('b' * 24).read()))
os.remove('filler')
attempt('c', 10)
"""
ON_SMALL_DISK = """set -e
mount -t tmpfs -o size=8m tmpfs "$1"
export AGENT_REPL_HOME="$1/home"; mkdir "$1/work"; cd "$1/work"; shift; "$@"
"""


def test_a_full_disk_refuses_a_value_and_gets_its_room_back(tmp_path):
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_SMALL_DISK, "sh"]
    command.append(tmp_path / "disk")
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    script = (
        "import sys, agent_repl\nfrom agent_repl.events import CellResult\n"
        "for event in agent_repl.Agent(checkpoints=False).eval(sys.argv[1]):\n"
        "    if isinstance(event, CellResult): print(event.text())"
    )
    done = subprocess.run([*command, sys.executable, "-c", script, FILLING], capture_output=True)
    full = "Cannot use the store of values: No space left on device."
    expected = [full, "missing", str(5 * MB), full, "missing", str(5 * MB), "10"]
    assert done.stdout.decode().splitlines()[:7] == expected, done.stderr
