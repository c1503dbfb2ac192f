import gc
import weakref

from tune.execution.ray.channel import LARGE, Parcel


def test_an_opened_parcel_is_freed_without_a_search_for_garbage():
    gc.disable()
    try:
        parcel = Parcel.of({"large": bytes(LARGE), "small": b"x"})
        part = weakref.ref(*parcel.parts)
        assert parcel.open() == {"large": bytes(LARGE), "small": b"x"}
        del parcel
        assert part() is None
    finally:
        gc.enable()
