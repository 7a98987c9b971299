"""Count passes over the data, and show long work on a terminal."""

from tqdm import tqdm

BAR = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed}"


class Progress:
    def __init__(self, show: bool = False) -> None:
        self.passes = 0
        self._bar = tqdm(total=1, disable=None, leave=False, delay=1, bar_format=BAR, miniters=0) if show else None

    def start_pass(self) -> None:
        self.passes += 1
        self.show(0)

    @property
    def visible(self) -> bool:
        return self._bar is not None and not self._bar.disable

    def show(self, fraction: float) -> None:
        if self._bar is not None and self.visible:
            self._bar.set_description_str(f"Pass {self.passes} over the data", refresh=False)
            self._bar.n = min(fraction, 1)
            self._bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
