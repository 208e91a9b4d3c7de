"""The names that people give to the splits of a data set."""

from collections.abc import Collection

from streamalign_data import names

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SPLITS = (
    dict.fromkeys(("train", "training", "trainval", "trainset"), TRAIN)
    | dict.fromkeys(("val", "valid", "validation", "valset", "dev"), VALIDATION)
    | dict.fromkeys(("test", "tests", "testing", "testset", "holdout", "eval", "evaluation"), TEST)
)
ALSO_CLASSES = frozenset({"valid", "dev", "eval", "evaluation"})  # `valid` beside `invalid` is no split
_FILLERS = frozenset({"set", "split", "data", "dataset", "images", "imgs", "img"})


def word_of(folder: str) -> str | None:
    """`train`, `Training`, `train2017` and `train_images` name a split. `bullet_train` and `test_tube` do not."""
    words = [word for word in names.words(folder) if word not in _FILLERS]
    return words[0] if len(words) == 1 and words[0] in SPLITS else None


def split_of(name: str) -> str | None:
    """Also with a qualifier, as in `train_small` and `test_public`. That needs other evidence, given `test_tube`."""
    words = names.words(name)
    if any(map(names.is_masks, words)) or any(map(names.is_unlabeled, words)):
        return None
    return SPLITS.get(word_of(name) or next((word for word in (*words[:1], *words[-1:]) if word in SPLITS), ""))


def word_in(file: str) -> str | None:
    """The name of a manifest or a shard is never a class, so any word of it may name a split."""
    return next((word for word in reversed(names.words(file)) if word in SPLITS), None)


def word_above(image: str, label: str) -> str | None:
    """The nearest folder that names a split, a sure one first."""
    folders = [folder for folder in reversed(image.split("/")[:-1]) if folder.lower() != label.lower()]
    qualified = next((folder.lower() for folder in folders if split_of(folder)), None)
    return min(filter(None, map(word_of, folders)), key=ALSO_CLASSES.__contains__, default=qualified)


def among(siblings: Collection[str]) -> dict[str, str]:
    """The split's word of each folder that has one. Pairs such as `seg_train` and `seg_test` count too."""
    found = {folder: word for folder in siblings if (word := word_of(folder))}
    families: dict[tuple[str, ...], dict[str, str]] = {}
    for folder in siblings:
        if word := word_in(folder):
            families.setdefault(tuple(each for each in names.words(folder) if each != word), {})[folder] = word
    for family in families.values():
        if {TRAIN} < {SPLITS[word] for word in family.values()}:
            found |= family
    return found


def settle(words: Collection[str], asked: bool) -> dict[str, str | None]:
    """The split that each word stands for, now that all are known. `asked` is for a manifest that the user named."""
    has_train = any(split_of(word) == TRAIN for word in words)
    sure = {word for word in words if word and (has_train or word in SPLITS.keys() - ALSO_CLASSES)}
    if all(split_of(word) in (None, TRAIN) for word in words) and not any(word in SPLITS for word in words):
        sure = set()  # a lone `train_station`
    splits = {word: split_of(word) or word if word in sure else None for word in words}
    return dict.fromkeys(words) if asked and len(set(splits.values())) == 1 else splits
