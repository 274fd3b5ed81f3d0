"""Which pages of the KV cache are in use, and which prompts they hold."""

from dataclasses import dataclass

from ..kernels import PAGE


@dataclass(eq=False)
class PromptPage:
    """Up to PAGE tokens of a prompt. `key` is the page before it, and its tokens."""

    key: tuple["PromptPage | None", tuple[int, ...]]
    number: int
    users: int = 0


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Pages:
    """Prompts that begin alike share pages. An unused page keeps its tokens until it is evicted, so an episode's next
    turn finds the last turn's prompt in place.

    Pages that decode steps wrote are never reused as a prompt. Decoding rounds differently from prefill, so a result
    would depend on whether they were still in the cache.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._untouched = 1
        self._returned: list[int] = []
        self._by_key: dict[tuple[PromptPage | None, tuple[int, ...]], PromptPage] = {}
        # As an ordered set, the longest unused first.
        self._unused: dict[PromptPage, None] = {}

    def available(self) -> int:
        return self.count + 1 - self._untouched + len(self._returned) + len(self._unused)

    def take(self) -> int:
        """Returned pages before new ones, so that on a CPU the cache takes only as much memory as it needs."""
        if self._returned:
            return self._returned.pop()
        if self._untouched <= self.count:
            self._untouched += 1
            return self._untouched - 1
        oldest = next(iter(self._unused))
        del self._unused[oldest], self._by_key[oldest.key]
        return oldest.number

    def take_prompt(self, tokens: list[int], spare: int) -> tuple[list[PromptPage], int] | None:
        """The prompt's pages, and how many of them are filled already. None unless `spare` pages would be left."""
        parts = [tuple(tokens[start : start + PAGE]) for start in range(0, len(tokens), PAGE)]
        chain: list[PromptPage] = []
        for part in parts:
            found = self._by_key.get((chain[-1] if chain else None, part))
            if found is None:
                break
            chain.append(found)
        filled = len(chain)
        if len(parts) - filled + sum(page.users == 0 for page in chain) + spare > self.available():
            return None
        for page in chain:
            page.users += 1
            self._unused.pop(page, None)
        for part in parts[filled:]:
            page = PromptPage((chain[-1] if chain else None, part), self.take(), users=1)
            self._by_key[page.key] = page
            chain.append(page)
        return chain, filled

    def give_back(self, prompt: list[PromptPage], answer: list[int]) -> None:
        self._returned += answer
        # From the end, so that a page is reused before the one that it follows.
        for page in reversed(prompt):
            page.users -= 1
            if page.users == 0:
                self._unused[page] = None
