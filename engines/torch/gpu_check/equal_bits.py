"""Checks batch invariance: an answer is bit-identical whichever other answers are sampled with it."""

from collections.abc import Iterator

import numpy as np

from .driver import Driver, rows_of

ANSWERS = 8


def equal_bits(driver: Driver) -> Iterator[tuple[str, bool]]:
    """Covers more answers than slots, uneven lengths, top-p, top-k, temperature, and prompts of several chunks."""
    count, longest = driver.size.slots // 4 + 1, driver.size.prompt
    prompts = driver.prompts(
        [1 + longest * i // 2 % (3 * longest) + i for i in range(count)],
        [driver.size.uneven_answers[i % 3] for i in range(count)],
        1,
    )
    prompts[0]["topP"], prompts[1]["topK"], prompts[2]["temperature"] = 0.9, 20, 0.7
    rows = rows_of(count, ANSWERS, 1)
    for mode in ("full", "lora"):
        driver.open(mode == "lora")
        # Train for one step, since a new adapter has no effect.
        driver.accumulate(driver.sample([5], [5], 2, 0).sequences, 2)
        driver.step()
        expected = driver.decode(prompts, rows)
        shuffled = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
        yield f"bf16 {mode}: equal bits when shuffled", driver.decode(prompts, shuffled) == expected
        alone = (driver.decode(prompts, [row])[row["id"]] == expected[row["id"]] for row in shuffled[:3])
        yield f"bf16 {mode}: equal bits alone", all(alone)
        cramped = driver.decode(prompts, rows[: 2 * ANSWERS], cache_bytes=0)
        are_equal = all(completion == expected[index] for index, completion in cramped.items())
        yield (
            f"bf16 {mode}: equal bits when dropped and begun again",
            are_equal and bool(driver.commands.count_slot_work()["dropped"]),
        )
        driver.close()
