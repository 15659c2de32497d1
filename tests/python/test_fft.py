"""Fourier transforms, spectrograms and windows, against eager PyTorch."""

import numpy as np
import pytest
import torch
from torch import fft
from torch.export import Dim

import tensmith
from families import Families, integers
from torch_models import assert_relative_error, compile_program, export, randn

family = Families()
WINDOW = randn(10).abs() + 1


def waves(*shape):
    return torch.complex(randn(*shape), randn(*shape, seed=1))


def assert_near(got, want, label):
    limit = 1e-13 if want.dtype in (torch.float64, torch.complex128) else 3e-6
    scale = want.abs().max().item() if want.numel() else 0
    torch.testing.assert_close(got, want, rtol=0, atol=limit * scale, msg=lambda m: f"{label}: {m}")


@family(
    randn(5, 6, 7),
    waves(5, 6, 7),
    also=(randn(4, 6, 9), waves(4, 6, 9)),
    gradients=True,
    compare=assert_near,
)
def one_axis(x, z):
    yield fft.fft(x), fft.ifft(z, dim=0), fft.fft(z, 10, 1, "ortho"), fft.ifft(x, 3, norm="forward")
    yield fft.rfft(x), fft.rfft(x, 8, 0), fft.ihfft(x, norm="ortho")
    yield fft.irfft(z), fft.irfft(z, 5, 1), fft.hfft(z, 20), fft.hfft(x, dim=0)


@family(randn(4, 6, 3).double(), waves(4, 6, 3).cdouble(), gradients=True, compare=assert_near)
def several_axes(x, z):
    yield fft.fft2(z), fft.ifftn(z, norm="ortho"), fft.fftn(x, (3, -1), (0, 2)), fft.fftn(x, dim=())
    yield fft.rfft2(x), fft.rfftn(x, dim=(2, 0)), fft.ihfftn(x, (8, 5)), fft.ihfft2(x)
    yield fft.irfft2(z), fft.irfftn(z, (5, 5, 7)), fft.hfft2(z, norm="forward"), fft.hfftn(z)


@family(integers(-5, 5, 3, 8), also=(integers(-5, 5, 4, 5),), compare=assert_near)
def frequencies(x):
    yield fft.rfft(x, 1), fft.rfft(x, 2), fft.irfft(x, 1), fft.irfft(x, 2), fft.fft(x, 1)
    yield fft.fft(x), fft.rfft(x > 0), fft.fftshift(x), fft.ifftshift(x, 1)
    yield fft.fftfreq(7), fft.fftfreq(8, 0.1), fft.rfftfreq(7, 2, dtype=torch.float64)


@family(randn(1))
def windows(_):
    kinds = "hann", "hamming", "blackman", "bartlett", "kaiser"
    for window in (getattr(torch, f"{kind}_window") for kind in kinds):
        yield window(8), window(9, False, dtype=torch.float64), window(1), window(0)
    yield torch.hamming_window(6, True, 0.6), torch.hamming_window(6, False, 0.6, 0.3)
    yield torch.kaiser_window(7, False, 3.0)


@family(
    randn(2, 50), randn(12), also=(randn(3, 71), randn(12)), gradients=True, compare=assert_near
)
def spectrograms(x, window):
    yield torch.stft(x, 12, window=window, return_complex=True)
    yield torch.stft(x[0], 15, 4, 12, window, center=False, normalized=True, return_complex=False)
    yield torch.stft(x, 16, 5, 12, window, False, return_complex=True, align_to_window=True)
    yield torch.stft(x * (1 + 2j), 12, 5, window=window, pad_mode="constant")


@family(
    waves(2, 12, 6),
    WINDOW,
    also=(waves(3, 12, 5), WINDOW),
    gradients=True,
    compare=assert_near,
    slow=True,
)
def signals(z, window):
    yield (
        torch.istft(z, 22, 3, 10, window),
        torch.istft(z[0], 12, 5, window=z[1, :, 0].abs() + 1, length=40),
    )
    yield torch.istft(z, 12, center=False, normalized=True, return_complex=True)
    yield torch.istft(z, 23, 7, length=20)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 2e-6), (torch.float64, 1e-14)])
def test_every_length_in_one_library(dtype, limit):
    """The lengths take each method: in lanes, as a matrix, and as a convolution."""

    def function(x, y):
        z = torch.complex(x, y)
        return fft.fft(z), fft.ifft(z, dim=0), fft.rfft(x), fft.irfft(z, x.shape[1])

    example = randn(5, 30).to(dtype), randn(5, 30).to(dtype)
    model = compile_program(function, *example, dynamic=[{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 2)
    lengths = [*range(3, 70), 101, 103, 128, 202, 206, 400, 1009, 2401, 4096, 4098, 9797, 2**15]
    shapes = [(rows, length) for length in lengths for rows in (1, 11) if rows != length]
    for shape in [*shapes, (103, 9), (5000, 3), (1, 65537)]:
        x, y = randn(*shape).to(dtype), randn(*shape, seed=1).to(dtype)
        # In long double, since on some CPUs eager's own float64 errs by over 3e-14.
        z = torch.complex(x, y).numpy().astype(np.clongdouble)
        wanted = np.fft.fft(z), np.fft.ifft(z, axis=0), np.fft.rfft(z.real)
        for got, want in zip(model(x, y), [*wanted, np.fft.irfft(z, shape[1])], strict=True):
            assert_relative_error(got, torch.from_numpy(want.astype(np.complex128)), limit)
    with pytest.raises(tensmith.Error, match="invalid number of data points"):
        model(*[torch.zeros(0, 4, dtype=dtype)] * 2)


def test_a_nan_stays_in_its_row():
    x = randn(9, 64)
    x[3, 5] = torch.nan
    (got,) = compile_program(lambda x: [fft.rfft(x)], x)(x)
    assert got.isnan().any(1).tolist() == [row == 3 for row in range(9)]


def test_core_operators():
    def function(x):
        z = fft.fftn(x, norm="ortho")
        return z, fft.rfft2(x), fft.ifft(z), fft.irfft2(z, (4, 7))

    x = randn(3, 4, 6)
    model = tensmith.compile(export(function, x).run_decompositions())
    for got, want in zip(model(x), function(x), strict=True):
        assert_relative_error(got, want, 2e-6)


def test_windows_that_overlap_to_zero_are_an_error():
    z, window = waves(5, 4), torch.ones(8)
    model = compile_program(lambda z, w: torch.istft(z, 8, 4, window=w, center=False), z, window)
    with pytest.raises(tensmith.Error, match="overlap to 0"):
        model(z, torch.hann_window(8))
