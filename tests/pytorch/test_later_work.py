"""What a wrapped model hands back to compute later, or hands to another thread or task, is covered too."""

import asyncio
import collections
import copy
import dataclasses
import functools
import inspect
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl
import torch
from bits import assert_same_bits, same_bits
from pytorch.support import is_on, normal, torch_threads
from torch import nn
from torch.utils.data import DataLoader, Dataset

import samebits as sb
import samebits.torch as sbt


class Probes(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return is_on()


@dataclasses.dataclass
class Table(Dataset):
    """With the special methods that a dataset may add."""

    rows: list

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return is_on()

    def __delitem__(self, index):
        del self.rows[index]

    def __mul__(self, times):
        return Table(self.rows * times)

    def __str__(self):
        return "a table"


class Countdown:
    def __init__(self):
        self.left = 2

    def __len__(self):
        return self.left

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return is_on()


def twice():
    yield is_on()
    yield is_on()


class Server(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = Part()
        self.hooks = [lambda: None]

    def call(self, function, *args):
        return function(*args)

    def get_part(self):
        return self.part

    def get_self(self):
        return self

    def get_hooks(self):
        return self.hooks

    def each_part(self):
        yield from self.children()

    def renew_part(self):
        self.part = Part()
        return self.part

    def rebuild_part(self):
        self.part.inner = Part()
        return self.part

    def gets_its_own_results_bare(self):
        made = Part(), Probes(), lambda: None
        return all(self.call(lambda value=value: value) is value for value in made)

    async def answer(self):
        before = is_on()
        await asyncio.sleep(0)
        return before and is_on()

    async def stream(self):
        for _ in range(2):
            await asyncio.sleep(0)
            yield is_on()

    async def later(self, function):
        await asyncio.sleep(0)
        result = function()
        return await result if inspect.isawaitable(result) else result


class Part(nn.Module):
    def forward(self):
        return is_on()


async def probe():
    await asyncio.sleep(0)
    return is_on()


Pair = collections.namedtuple("Pair", "first second")

LAZY = {
    "map": (lambda: map(lambda _: is_on(), "ab"), list),  # noqa: C417
    "iterator": (Countdown, list),
    "dataset": (Probes, lambda data: [data[i] for i in range(len(data))]),
    "pickled dataset": (Probes, lambda data: [pickle.loads(pickle.dumps(data))[0]] * 2),
    "loader": (lambda: DataLoader(Probes(), batch_size=None), list),
    "function": (lambda: lambda: is_on(), lambda function: [function(), function()]),
    "in containers": (lambda: (1, {"steps": [twice()]}), lambda result: list(result[1]["steps"][0])),
    "yielded": (lambda: (twice() for _ in "a"), lambda outer: list(next(outer))),
    "coroutine": (probe, lambda coroutine: [asyncio.run(coroutine)] * 2),
    "in a named tuple": (lambda: Pair(twice(), 1), lambda pair: list(pair.first)),
}


@pytest.mark.parametrize("name", LAZY)
def test_a_result_that_computes_later_is_covered(name):
    (make, use), model = LAZY[name], Server()
    assert use(sbt.wrap(model).call(make)) == use(sbt.wrap(lambda: make())()) == [True, True]
    assert use(model.call(make)) == [False, False]
    assert not is_on()


def test_a_covered_iterator_passes_for_the_real_one():
    steps = sbt.wrap(lambda: Countdown())()
    steps.left = 3
    assert isinstance(steps, Countdown)
    assert iter(steps) is steps
    assert (next(steps), len(steps), steps.left) == (True, 2, 2)


def test_other_results_come_back_as_they_are():
    loop = [1]
    loop.append(loop)
    for value in (loop, {"a": (normal(2),)}, io.StringIO(), nn.Linear, "text"):
        assert sbt.wrap(Server()).call(lambda x: x, value) is value


def test_a_covered_dataset_acts_as_the_real_one():
    data = sbt.wrap(lambda: Table([1, 2]))()
    twin, deep = copy.copy(data), copy.deepcopy(data)
    twin.rows, deep.rows[0] = [3], 0
    assert (data.rows, len(data), len(twin), str(data)) == ([1, 2], 2, 1, "a table")
    assert data[0] and twin[0] and deep[0]
    assert dataclasses.asdict(data) == {"rows": [1, 2]} and "rows" in dir(data)
    del data[0]
    assert (data * 2).rows == [2, 2]
    assert type(type(data)([5])) is Table and data.__doc__ == Table.__doc__


def test_a_pickled_dataset_leaves_the_model_behind():
    model = Server()
    model.large = nn.Linear(100, 100)
    assert len(pickle.dumps(sbt.wrap(model).call(lambda: Probes()))) < 1000


def test_what_the_caller_already_had_keeps_its_identity():
    model = Server()
    wrapped = sbt.wrap(model)
    assert wrapped.get_part() is sbt.wrap(model.get_part)() is next(wrapped.each_part()) is model.part
    assert wrapped.renew_part() is model.part
    assert wrapped.get_self() is wrapped.eval() is wrapped.train() is wrapped.to("cpu") is wrapped
    assert wrapped.get_hooks() is model.hooks
    assert wrapped.call(lambda: torch.nn.functional.relu) is torch.nn.functional.relu
    for value in (Part(), Probes(), Countdown(), lambda: None, [Probes()]):
        assert sbt.wrap(lambda x: x)(value) is wrapped.call(lambda x: x, value) is value
    assert wrapped.gets_its_own_results_bare()


def test_a_new_model_is_wrapped_if_it_comes_from_a_model():
    assert sbt.wrap(Server()).call(Part)()
    assert sbt.wrap(lambda model: copy.deepcopy(model))(Part())()
    built = sbt.wrap(lambda: Part())()
    assert type(built) is Part and not built()


def test_methods_that_functools_made_are_covered():
    class Decorated(Server):
        fixed = functools.partialmethod(Server.call, is_on)

        @functools.cache  # noqa: B019
        def cached(self):
            return is_on()

        @functools.singledispatchmethod
        def dispatched(self, value):
            return is_on()

    def answers(model):
        return model.fixed(), model.cached(), model.dispatched(1)

    wrapped = sbt.wrap(model := Decorated())
    assert (answers(model), answers(wrapped)) == ((False,) * 3, (True,) * 3)
    wrapped.cached.cache_clear()
    assert wrapped.cached.cache_info().currsize == 0


def test_a_part_that_the_call_rearranged_is_a_new_model():
    model = Server()
    assert sbt.wrap(model).rebuild_part()()
    assert not model.part()


def test_the_decorator_covers_steps_and_leaves_other_results_alone():
    decorated = sbt.invariant()(lambda make: make())
    assert list(decorated(Countdown)) == [True, True]
    for value in (Probes(), DataLoader(Probes()), Part(), lambda: None, [twice()]):
        assert decorated(lambda value=value: value) is value


def test_async_methods_are_in_the_block_only_while_they_run():
    async def use(model):
        answers = await asyncio.gather(model.answer(), probe())
        steps = [step async for step in model.stream()]
        return answers, steps, list(await model.later(twice))

    wrapped = sbt.wrap(Server())
    assert inspect.iscoroutinefunction(wrapped.answer)
    assert asyncio.run(use(wrapped)) == ([True, False], [True, True], [True, True])
    assert asyncio.run(use(Server())) == ([False, False], [False, False], [False, False])
    assert asyncio.run(sbt.wrap(probe)())


def test_a_cancelled_method_cleans_up_in_the_block():
    seen = []

    async def wait():
        try:
            await asyncio.Event().wait()
        finally:
            seen.append(is_on())

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(sbt.wrap(wait)(), 0.05))
    assert seen == [True]


@pytest.mark.parametrize(
    "start",
    [lambda: asyncio.create_task(probe()), lambda: asyncio.to_thread(is_on)],
    ids=["task", "to_thread"],
)
def test_work_that_an_async_method_starts_is_covered(start):
    async def use():
        return await sbt.wrap(Server()).later(start), await Server().later(start)

    assert asyncio.run(use()) == (True, False)


def on_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_a_thread_that_a_method_starts_is_covered():
    wrapped = sbt.wrap(Server())
    assert wrapped.call(on_a_thread, is_on)
    assert wrapped.call(on_a_thread, lambda: on_a_thread(is_on))
    assert not on_a_thread(is_on)
    with sbt.invariant():
        assert not on_a_thread(is_on)


def test_a_pool_is_covered_for_the_methods_work_alone():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):  # the worker starts in the first call, and is there before the second
            assert sbt.wrap(Server()).call(pool.submit, is_on).result()
            assert not pool.submit(is_on).result()


def test_a_thread_has_the_allowances_of_the_call_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        decompose = sbt.wrap(lambda: pool.submit(torch.linalg.eig, torch.eye(2)).result())
        with sbt.invariant(allow=["linalg_eig"]) as block:
            decompose()
        assert block.stock_ops == {"linalg_eig": 1}
        with pytest.raises(sb.UnsupportedError, match="linalg_eig"):
            decompose()


def test_a_new_thread_follows_torchs_thread_count():
    def team_size():
        runtimes = threadpoolctl.ThreadpoolController().select(user_api="openmp").info()
        return next(runtime["num_threads"] for runtime in runtimes if "torch" in runtime["filepath"])

    count = on_a_thread(team_size) + 1
    with torch_threads(count):
        assert on_a_thread(sbt.wrap(team_size)) == count


def tiny_config(kind, **options):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
    return kind(vocab_size=32, **sizes, **options)


def test_a_pipeline_gives_a_generator_the_bits_of_a_list():
    from transformers import BertConfig, BertModel, BertTokenizer, pipeline

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "rain", "fell", "today"]
    tokenizer = BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    model = BertModel(tiny_config(BertConfig)).eval()
    stock = pipeline("feature-extraction", model=model, tokenizer=tokenizer, device="cpu")
    wrapped, texts = sbt.wrap(stock), ["rain", "rain fell today"]
    assert list(wrapped(text for text in texts)) == wrapped(texts) != stock(texts)


def test_a_language_models_parts_keep_their_identity():
    from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(tiny_config(LlamaConfig))
    wrapped = sbt.wrap(model)
    assert wrapped.get_input_embeddings() is model.model.embed_tokens
    assert wrapped.resize_token_embeddings(40, mean_resizing=False) is model.model.embed_tokens
    assert wrapped.get_decoder() is model.model


def test_a_merged_adapter_model_is_invariant():
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    lora = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    model = get_peft_model(LlamaForCausalLM(tiny_config(LlamaConfig)), lora).eval()
    tokens = torch.randint(32, (8, 1))
    before = model(tokens).logits
    merged = sbt.wrap(model).merge_and_unload()
    assert_same_bits(merged(tokens[:1]).logits, merged(tokens).logits[:1])
    torch.testing.assert_close(merged(tokens).logits, before)
    assert not same_bits(model(tokens[:1]).logits, model(tokens).logits[:1])
