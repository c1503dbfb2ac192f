"""Each part that decides a trial's numbers has a revision. A change that moves them adds a line here."""

CORRECTIONS: dict[str, list[str]] = {
    "backbone statistics": [
        "each domain keeps its own running statistics, and layers that are frozen or in eval() keep theirs"
    ],
    "folding in TF32": ["on a GPU, the first batch norm's variance is exact, where TF32 rounded it away"],
    "method anchored-er with dropout": ["dropout no longer counts as drift"],
    "method parameters": ["a method's own parameters are trained, where the default step left them alone"],
    "method first domain": [
        "a method's own step runs on the first domain, whatever `plain_first_domain` says"
    ],
    "backbone pretrained": [
        "a model now sees whole images, sized and normalised as by its own processor, is pooled as its own "
        "classifier pools it, and keeps its batch-norm statistics"
    ],
}
"""For a part such as "method er", what its revisions 2, 3 and so on corrected."""


def revision(part: str) -> int:
    return 1 + len(CORRECTIONS.get(part, ()))
