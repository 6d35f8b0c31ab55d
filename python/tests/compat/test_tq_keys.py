import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transfer_queue as tq
from tensordict import NonTensorStack, TensorDict


def dense(rows, **shapes):
    columns = {name: torch.rand(rows, *shape) for name, shape in shapes.items()}
    return TensorDict(columns, batch_size=[rows])


@pytest.mark.parametrize("rows", [1, 3])
def test_results_are_jagged_even_when_lengths_are_equal(start, rows):
    start()
    keys, data = list("abc"[:rows]), dense(rows, x=(5,), number=())
    tq.kv_batch_put(keys, "p", data)
    read = tq.kv_batch_get(keys, "p")
    assert read["x"].layout == torch.jagged
    assert torch.equal(torch.stack(read["x"].unbind()), data["x"])
    assert torch.equal(read["number"], data["number"])


@pytest.mark.parametrize("by_environment", [False, True])
def test_a_setting_stacks_equal_shapes_and_leaves_others_jagged(start, monkeypatch, by_environment):
    monkeypatch.setenv("TENSORFERRY_STACK_EQUAL_SHAPES", str(int(by_environment)))
    start({} if by_environment else {"stack_equal_shapes": True})
    for key, length in (("a", 2), ("b", 3)):
        tq.kv_put(key, "p", {"same": torch.ones(4), "other": torch.ones(length)})
    read = tq.kv_batch_get(["a", "b"], "p")
    assert (read["same"].shape, read["other"].is_nested) == ((2, 4), True)


def test_position_ids_are_ragged_on_their_last_axis_and_other_fields_can_be(start):
    start({"ragged_axes": {"mine": 1}})
    data = dense(2, position_ids=(4, 7), mine=(4, 7), plain=(4, 7))
    tq.kv_batch_put(["a", "b"], "p", data)
    for name, column in tq.kv_batch_get(["a", "b"], "p").items():
        assert column.offsets().tolist() == ([0, 4, 8] if name == "plain" else [0, 7, 14])
        assert torch.equal(torch.stack(column.unbind()), data[name])


def test_objects_come_back_with_their_types(start):
    start()
    values = {"tuple": (1, (2,)), "none": None, "empty": b"", "set": {1}, "array": np.array(3)}
    tq.kv_put("k", "p", values, tag={"pair": (1, 2)})
    read = tq.kv_batch_get("k", "p")
    assert all(isinstance(column, NonTensorStack) for column in read.values())
    assert {name: repr(column.tolist()[0]) for name, column in read.items()} == {
        name: repr(value) for name, value in values.items()
    }
    assert tq.kv_list() == {"p": {"k": {"pair": (1, 2)}}}


def test_a_tensordict_inside_a_tensordict_comes_back(start):
    start()
    inner = dense(2, x=(3,))
    tq.kv_batch_put(["a", "b"], "p", TensorDict({"inner": inner}, batch_size=[2]))
    assert torch.equal(tq.kv_batch_get(["a", "b"], "p")["inner", "x"], inner["x"])


def test_a_put_returns_the_stored_tags_and_the_common_fields(start):
    start()
    tq.kv_batch_put(["a", "b"], "p", dense(2, x=(1,)), [{"old": 1}, {}])
    tq.kv_put("a", "p", {"only_a": 1})
    meta = tq.kv_batch_put(["a", "b"], "p", dense(2, y=(1,)), [{"new": 2}, {}])
    assert meta == tq.KVBatchMeta(["a", "b"], [{"old": 1, "new": 2}, {}], "p", ["x", "y"])
    assert pickle.loads(pickle.dumps(meta)) == meta
    assert list(tq.kv_batch_get(["a", "b"], "p", ["y", "only_a", "nobody"]).keys()) == ["y"]


def test_a_missing_key_is_named_and_never_shortens_the_batch(start):
    start()
    tq.kv_put("here", "p", {"x": 1})
    with pytest.raises(ValueError, match="gone"):
        tq.kv_batch_get(["here", "gone"], "p")
    with pytest.raises(RuntimeError, match="gone"):
        tq.get_client().kv_retrieve_meta(["here", "gone"], "p")


def test_a_put_that_fails_says_so_and_leaves_nothing(start):
    start({"memory": "16MiB"})
    with pytest.raises(RuntimeError):
        tq.kv_put("huge", "p", {"x": torch.zeros(8 << 20)})
    with pytest.raises(ValueError):
        tq.kv_batch_put(["twice", "twice"], "p", dense(2, x=(1,)))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        tq.kv_put("parsed", "p", {"x": 1}, data_parser=lambda _: 1 / 0)
    assert not tq.kv_list().get("p")


def test_concurrent_updates_of_different_tags_all_land(start):
    start()

    async def from_a_loop():
        await asyncio.gather(*(tq.async_kv_put("k", "p", tag={f"a{n}": n}) for n in range(100)))

    with ThreadPoolExecutor(4) as pool:
        loop = pool.submit(asyncio.run, from_a_loop())
        list(pool.map(lambda n: tq.kv_put("k", "p", tag={f"t{n}": n}), range(100)))
        loop.result()
    assert len(tq.kv_list("p")["p"]["k"]) == 200


def test_a_parser_may_work_in_place_without_changing_the_callers_tensors(start):
    start()

    def parse(fields):
        fields["x"] += 1
        fields["url"] = [torch.ones(len(url)) for url in fields["url"]]
        return fields

    data = TensorDict({"x": torch.zeros(2), "url": NonTensorStack("ab", "c")}, batch_size=[2])
    asyncio.run(tq.async_kv_batch_put(["a", "b"], "p", data, data_parser=parse))
    read = tq.kv_batch_get(["a", "b"], "p")
    assert (data["x"].tolist(), read["x"].tolist()) == ([0, 0], [1, 1])
    assert read["url"].offsets().tolist() == [0, 2, 3]


def test_a_checkpoint_restores_rows_in_a_new_run_and_keeps_that_runs_config(start, tmp_path):
    folder, data = tmp_path / "step", dense(2, x=(3,))
    start()
    tq.kv_batch_put(["a", "b"], "p", data, [{"n": 1}, {"n": 2}])
    for step in (1, 2):
        tq.save_checkpoint(folder, metadata={"step": step})
    tq.close()

    config = start({"stack_equal_shapes": True})
    tq.load_checkpoint(folder)
    assert json.loads((folder / "metadata.json").read_text())["user_metadata"] == {"step": 2}
    assert tq.kv_list() == {"p": {"a": {"n": 1}, "b": {"n": 2}}}
    late = tq.TransferQueueClient("late", config.controller.zmq_info)
    assert torch.equal(late.get_data(late.kv_retrieve_meta(["a", "b"], "p"))["x"], data["x"])
    late.close()


def test_a_folder_that_is_no_checkpoint_is_neither_loaded_nor_replaced(start, tmp_path):
    start()
    with pytest.raises(FileNotFoundError):
        tq.load_checkpoint(tmp_path)
    (tmp_path / "controller_state.pkl").write_text("theirs")
    with pytest.raises(RuntimeError, match="saved by TransferQueue"):
        tq.load_checkpoint(tmp_path)
    with pytest.raises((RuntimeError, ValueError)):
        tq.save_checkpoint(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]
