"""Made-up queries and passages of many lengths: a median of 60 words, and a long tail."""

import random
from pathlib import Path

from benchgrid.cli import sample_texts

WORDS = " ".join([sample_texts.SENTENCES, sample_texts.NAMES, sample_texts.PREMISES]).split()


def text_of(words: int, chance: random.Random) -> str:
    start = chance.randrange(len(WORDS))
    return " ".join(WORDS[(start + each) % len(WORDS)] for each in range(words))


def write_traffic(path: Path, in_pairs: bool, lines: int = 1000, seed: int = 0) -> None:
    chance = random.Random(seed)
    passages = [
        text_of(min(max(round(chance.lognormvariate(4.1, 0.6)), 3), 350), chance) for _ in range(lines)
    ]
    queries = [text_of(chance.randint(3, 12), chance) + "\t" if in_pairs else "" for _ in passages]
    path.write_text("".join(f"{query}{passage}\n" for query, passage in zip(queries, passages, strict=True)))
