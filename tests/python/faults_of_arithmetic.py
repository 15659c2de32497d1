"""Small programs of the kinds whose numbers and sizes compilers get wrong."""

import math

import torch
import torch.nn.functional as F

from fault_inputs import HIGH, INF, NAN


def special_values():
    yield lambda odd: (odd * 0, odd - odd, odd / odd, 0 / odd, odd == odd, odd != odd, odd * False)
    yield lambda odd: (1 / (odd + 0), 1 / (0 - odd), 1 / -odd, 1 / odd.abs(), 1 / (odd * 0.0))
    yield lambda odd: (odd.maximum(odd.t()), odd.minimum(odd.t()), odd.fmax(odd.t()))
    yield lambda odd: (odd.clamp(-1, 1), odd.clamp(1, -1), odd.clamp(min=odd.t()), odd.relu())
    yield lambda x: (x.clamp(min=NAN), x.clamp(max=NAN), x.clamp(-INF, INF), x.clamp(NAN, 1))
    yield lambda odd: (odd.amax(1), odd.argmax(1), odd.argmin(1), odd.max(), *odd.min(1))
    yield lambda odd: (*odd.cummax(1), *odd.flip(1).cummin(1), odd.flip(1).cumsum(1))
    yield lambda odd: (*odd.sort(stable=True), odd.topk(3)[0], odd.median(1)[0], odd.nanmedian())
    yield lambda odd: (odd.sign(), odd.signbit(), odd.bool(), odd.nan_to_num(), odd.logical_not())
    yield lambda odd: (odd ** odd.t(), odd**0, odd**0.5, odd**-0.5, odd**2, 1**odd, 0**odd)
    yield lambda odd: (odd.atan2(odd.t()), odd.hypot(odd.t()), odd.copysign(odd.flip(1)))
    yield lambda odd: (
        odd.xlogy(odd.t().contiguous()),
        odd.logaddexp(odd.t()),
        odd.heaviside(odd.t()),
    )
    yield lambda odd: (
        odd[:9, :9] % odd.t()[:9, :9],
        odd // odd.t().contiguous(),
        odd.fmod(2),
        odd.frac(),
    )
    yield lambda odd: (odd.tanh(), odd.sigmoid(), F.softplus(odd), F.logsigmoid(odd), odd.erf())
    yield lambda odd: (F.silu(odd), F.mish(odd), F.elu(odd), F.hardswish(odd), F.hardtanh(odd))
    yield lambda odd: (F.hardshrink(odd), F.softshrink(odd), F.threshold(odd, 0.5, 2), F.relu6(odd))
    yield lambda odd: (odd.exp().log(), odd.sqrt() ** 2, odd.log().exp(), (odd * odd).sqrt())
    yield lambda odd: (odd.softmax(0), odd.log_softmax(0), odd.logsumexp(0), odd[:, 2:].softmax(1))
    yield lambda odd: (
        odd.var(0)[:9],
        odd.norm(dim=0),
        odd.nansum(1),
        odd.norm(INF, 1),
        odd.prod(0),
    )
    yield lambda odd: (~(odd < 1), ~(odd >= odd.t()), torch.where(odd > 0, odd, 0), odd.any(0))
    yield lambda odd: (odd @ torch.zeros(11, 2), torch.zeros_like(odd) * odd, odd.tril())
    yield lambda odd: torch.baddbmm(odd[None], torch.ones(1, 11, 2), torch.ones(1, 2, 11), beta=0)
    yield lambda odd, x: torch.addmv(odd[0, :7], x, x[0], beta=0)
    yield lambda odd, row: (torch.addr(odd, row, row, beta=0), torch.add(row, odd, alpha=0))
    yield lambda odd, x: torch.addmm(x[:, :1], odd[:7], odd, alpha=0)
    yield lambda odd, row: (torch.lerp(row, odd, 0.0), torch.lerp(odd, row, 1.0))
    yield lambda odd: F.max_pool2d(odd[None], 2, return_indices=True)
    yield lambda odd: F.adaptive_max_pool2d(odd[None], (3, 4), return_indices=True)
    yield lambda odd: (torch.isclose(odd, odd.t()), torch.isin(odd, odd[0, :3]))
    yield lambda odd, row: (torch.bucketize(odd, row.sort()[0]), odd[:, 1:].logcumsumexp(1))
    yield lambda x: ((x + 1e8) - 1e8, x * 1e30 * 1e30 * 1e-30, x * 1e-30 * 1e-30 * 1e30 * 1e30)
    yield lambda x, y: (x * y - x * y, x * 3 / 3 == x, x * 1e10 - (x * 1e10).amax(1, True) == 0)
    yield lambda x: ((x * 4).round() / 2).round() + (x * 100).round(decimals=-1)
    yield lambda x: (x.half().float(), x.bfloat16().float() - x, (x * 1e5).half(), x.int().float())
    yield lambda x, mask: F.scaled_dot_product_attention(
        *[x[None, None]] * 3, attn_mask=mask[:, :1] & mask[:, :7]
    )


def integers():
    yield lambda wide, divisors: (wide // divisors, wide % divisors, wide.fmod(divisors))
    yield lambda wide, divisors: (wide.div(divisors, rounding_mode="trunc"), wide / divisors)
    yield lambda wide: (
        wide // -1,
        wide % -1,
        wide // 4,
        wide % 8,
        wide // -8,
        wide % -3,
        wide // 7,
    )
    yield lambda wide: (wide.abs(), -wide, wide + 1 > wide, wide * 2 // 2, wide.sum(), wide.sign())
    yield lambda wide: (wide == 2**53, wide.clamp(max=2**53 + 1), wide.argmax(), wide.sort()[0])
    yield lambda wide: (wide.int(), wide.double(), wide.to(torch.uint8), wide.cumsum(0), wide**2)
    yield lambda wide: (wide >> 63, wide << 64, wide >> 70, wide << 1, torch.full_like(wide, HIGH))
    yield lambda i32: (i32 * i32, (i32 + 1).long(), i32.sum(), i32.prod(), i32.abs() < 0, i32 // -1)
    yield lambda i32: (i32.float().long(), i32 > 2**24 + 0.5, i32.sum(dtype=torch.int32), i32 / 2)
    yield lambda i8: (i8.abs(), -i8, i8 // -1, i8**3, i8 << 3, i8 >> 9, i8.square().sum(), i8 % -7)
    yield lambda u8: (-u8, ~u8, u8 - 200, (u8 + u8) // 2, u8.cumsum(0), u8.diff(), 3 - u8)
    yield lambda u8, i8: (u8 + i8, u8 < i8, u8.maximum(i8), u8.to(torch.int8), i8.byte().int())
    yield lambda u8, i8: (u8 > -1, u8 == 300, i8 < 200, u8 + 300, u8 * -1, i8 + torch.tensor(300))
    yield lambda i8: (i8[None] @ i8[:, None], i8.dot(i8), i8.cumsum(0, dtype=torch.int8))
    yield lambda ints: (
        ints**0,
        2 ** ints.clamp(-2, 9),
        ints.pow(ints % 3 - 1),
        ints.gcd(ints.flip(0)),
    )
    yield lambda ints: (
        ints // 2.5,
        ints % 2.5,
        ints.reciprocal(),
        7 // (ints | 1),
        -7 % (ints | 1),
    )
    yield lambda x: ((x * 9).long(), (x * 9).floor().int(), x // 0.1, x % -0.75, (x * 9).char())
    yield lambda x: (torch.arange(-9, 9) // 4, torch.arange(-9, 9) % -4, torch.arange(9, -9, -4))
    yield lambda x: torch.arange(-9, 9).div(4, rounding_mode="trunc") + torch.arange(-9, 9).fmod(4)
    yield lambda x: (torch.arange(300).byte() + 1).long() + torch.arange(300).char() // 3
    yield lambda x: (torch.arange(5, dtype=torch.int32) * 2**30).long() + torch.arange(5) * 2**40
    yield lambda x: (torch.full((3,), 200, dtype=torch.uint8) * 2).float()
    yield lambda x: (torch.linspace(-9, 9, 7, dtype=torch.int64), torch.arange(0, 1, 0.1))
    yield lambda mask, flags: (mask + flags, mask * flags, mask ^ flags, mask > flags, mask + 1)
    yield lambda mask, flags: ((mask + flags).int(), mask.sum(), mask.cumsum(1), mask / 2)
    yield lambda mask, flags: (mask.maximum(flags), mask.amin(0), mask.prod(1), mask.sort()[0])
    yield lambda mask, u8: (mask.sum(0, dtype=torch.bool), u8.any(), u8.all(), u8.bool().byte())
    yield lambda mask: (mask.view(torch.uint8) + 1, mask + True, mask.max(1)[1], mask * 2.5)


def promotion():
    yield lambda half, double, point: (half + double, half * point, double + point, half + 1e5)
    yield lambda ints, double, point: (ints + double, ints * point, ints + 0.5, ints.sqrt())
    yield lambda half, brain, x: (half + brain, torch.cat([half, x]), torch.where(x > 0, half, 1))
    yield lambda half, ints: (half * ints, torch.cat([ints, half]), half * 70000 / 70000)
    yield lambda brain: (brain + 256 - 256, brain * 0.1, brain.sum(), brain.mean(0), brain.var(1))
    yield lambda brain: (brain == 0.1, brain > 0.3, brain.clamp(0.1, 0.7), brain.cumsum(1))
    yield lambda brain: (brain + 0.3, 0.3 - brain, brain % 0.3, brain / 0.37, 0.3**brain)
    yield lambda brain, point: (point * brain, brain.abs() ** 0.3, brain.add(brain, alpha=0.3))
    yield lambda mask, ints: (torch.where(mask, 1, 2.5), torch.where(mask, ints, 0.5))
    yield lambda ints, mask: (
        ints.clamp(0.5, 7.5),
        ints.masked_fill(mask, 2.7),
        ints.mean(dtype=float),
    )
    yield lambda ints: (torch.full_like(ints, 2.7) * 2, F.pad(ints, (1, 1), value=2.7))
    yield lambda x: (
        x.sum(dtype=torch.int64),
        x.cumsum(0, dtype=torch.int32),
        x.softmax(0, dtype=float),
    )
    yield lambda x: (
        x.double() * 0.1,
        x.double() + math.pi - x.double(),
        x * torch.tensor(0.1).double(),
    )
    yield lambda x, rate: (x * rate, x + rate, rate / x, x.abs() ** rate, rate**x, x > rate)
    yield lambda x, rate: (x.clamp(-rate, rate), F.leaky_relu(x, rate), x.add(x, alpha=rate))
    yield lambda x, rate: (
        torch.full_like(x, rate),
        x.lerp(x * 2, rate),
        x.masked_fill(x > 0, rate),
    )
    yield lambda ints, half, rate: (ints * rate, half * rate, half + rate, ints // rate)
    yield lambda x, rate: (
        x * math.sqrt(rate),
        x * (1 - rate**2),
        x * int(rate * 10),
        x * max(rate, 1),
    )
    yield lambda x, double, big: (x.double() + big - 2**24, double * big, (x * 0 + 2**24) == big)
    yield lambda point, rate: (point * rate, point.half() + rate, torch.tensor(rate) * point)
    yield lambda u8, mask, n: (u8 * n, u8 - n, mask + n, u8 // n, u8 / n, u8**n, n - u8)
    yield lambda x, n, minus: (x**n, x**minus, x * (minus // n), x * (minus % n), x * (minus / n))
    yield lambda ints, n, minus: (ints // minus, ints % minus, ints << n, ints.clamp(minus, n))
    yield lambda x, ints, column: torch._weight_int8pack_mm(x, ints.char(), column[:, 0])
    yield lambda z, x, rate: (z * x, z.abs(), z * rate, x + 1j, z.sum(), z / z.flip(0))


def reductions():
    yield lambda long: (long.sum(), long.mean(), long.var(), long.std(), long.double().norm())
    yield lambda long: (long.cumsum(0), F.layer_norm(long - 1000, long.shape), long.logsumexp(0))
    yield lambda tall: (
        tall.sum(0),
        tall.mean(0),
        tall.var(0),
        tall.cumsum(0),
        tall.softmax(0) * 1e5,
    )
    yield lambda tall: (
        tall.half().mean(),
        tall.bfloat16().sum(0),
        (tall > 0.5).sum(),
        tall.argmax(0),
    )
    yield lambda long: (torch.ones_like(long).argmax(), long.round().argmin(), *long.round().max(0))
    yield lambda ties: (
        ties.argmax(1),
        ties.argmin(0),
        ties.argmax(),
        ties.t().argmax(),
        *ties.max(0),
    )
    yield lambda ties: (*ties.cummax(1), *ties.sort(stable=True, descending=True), ties.mode()[0])
    yield lambda ties: (ties.median(), ties.kthvalue(3)[0], ties.quantile(0.3, 1), *ties.aminmax())
    yield lambda column, point: (
        column.var(1),
        point.std(),
        column.var(0, correction=9),
        point.argmax(),
    )
    yield lambda square: square - square.sum(1) + square.amax(0, keepdim=True).t()
    yield lambda square: (square + square.t()).softmax(0) * square.softmax(1).t()
    yield lambda square: (lambda e: e / e.sum(1) + e.t() / e.sum(0)[:, None])(square.exp())
    yield lambda cube: (cube - cube.mean((0, 2), keepdim=True)).square().sum(1) + cube.amax((0, 1))
    yield lambda cube: cube.sum(2).t().reshape(5, 7, 1) * cube
    yield lambda x: (x - x.mean(1, keepdim=True)).flip(1).roll(1, 0) + x.sum(1, keepdim=True)
    yield lambda x: x.softmax(1)[:, 1:] - x.softmax(1)[:, :-1] + x.softmax(1)[0, 1:]
    yield lambda column, row: (
        (column + row).sum(0),
        column.expand(7, 11).sum(),
        (column * row).var(),
    )
    yield lambda column: (column.expand(7, 5).prod(1), column.expand(7, 5).cumsum(1))
    yield lambda x: (torch.ones_like(x).cumsum(1), torch.full_like(x, 2).prod(0), x.sum(()))
    yield lambda x: torch.cat([x.sum(1, keepdim=True), x, x.amax(1, keepdim=True)], 1).softmax(1)
    yield lambda x, square: (x[:, :9] @ square).relu().t() @ x - x.mean(0)


def windows():
    yield lambda image: F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, divisor_override=5)
    yield lambda image: F.avg_pool2d(image, 2, 5, 1, ceil_mode=True, count_include_pad=False)
    yield lambda image: F.avg_pool3d(image, (2, 4, 3), 3, (1, 2, 0), ceil_mode=True)
    yield lambda x: (F.avg_pool1d(x, 4, 3, 2, True), F.max_pool1d(x, 2, 4, 1, 2, True))
    yield lambda image: F.max_pool2d(image.round(), 3, 2, 1, (1, 2), True, return_indices=True)
    yield lambda image: F.max_pool2d(image - INF, 3, 2, 1, return_indices=True)
    yield lambda image: (
        F.max_pool2d(image.long() - 9, 3, 2, 1),
        F.avg_pool2d((image * 9).long(), 2),
    )
    yield lambda image: (
        F.adaptive_avg_pool2d(image, (4, 17)),
        F.adaptive_max_pool2d(image, (11, 5)),
    )
    yield lambda image: (F.lp_pool2d(image, 2, 3, 2, True), F.local_response_norm(image, 2))
    yield lambda image: F.max_unpool2d(
        *F.max_pool2d(image, 2, return_indices=True), 2, output_size=(9, 13)
    )
    yield lambda image: [
        F.interpolate(image, scale_factor=(1.1, 0.7), mode=mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    ]
    yield lambda image: [
        F.interpolate(image, scale_factor=(2.1, 1.05), mode=mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    ]
    yield lambda image: [
        F.interpolate(image, (1, 30), mode=mode, align_corners=True)
        for mode in ("bilinear", "bicubic")
    ]
    yield lambda image: F.interpolate(image, scale_factor=1.7, recompute_scale_factor=True)
    yield lambda image: F.interpolate(image, scale_factor=0.6, mode="bilinear", antialias=True)
    yield lambda cube: [
        F.interpolate(cube, scale_factor=1.05, mode=m) for m in ("nearest", "linear")
    ]
    yield lambda image: F.interpolate(image[None], scale_factor=(1.2, 2.05, 0.5), mode="trilinear")
    yield lambda image, rate: F.interpolate(image, scale_factor=1 + rate, mode="bilinear")
    yield lambda image: F.interpolate((image.abs() * 60).byte(), (5, 20), mode="bilinear")
    yield lambda image: F.interpolate(image, [size * 2 - 1 for size in image.shape[2:]])
    yield lambda image: [
        F.grid_sample(image, image[..., :2], mode, padding, False)
        for mode, padding in (
            ("nearest", "border"),
            ("bicubic", "reflection"),
            ("bilinear", "zeros"),
        )
    ]
    yield lambda image, kernel: F.conv2d(image, kernel, padding="same", dilation=(2, 3))
    yield lambda image, kernel: F.conv2d(image, kernel[:, :1], stride=(4, 5), padding=4, groups=3)
    yield lambda image, kernel: F.conv_transpose2d(image, kernel[:3], None, 3, 2, (2, 1), 3, 2)
    yield lambda image: F.fold(F.unfold(image, 3, 2, 1, 2), image.shape[2:], 3, 2, 1, 2)


def sizes():
    yield lambda x: (x / x.shape[1], x * x.shape[0] ** -0.5, x * math.sqrt(x.numel()), x + len(x))
    yield lambda x: (x * ((3 - x.shape[1]) // 3), x * ((3 - x.shape[1]) % 5), x * (len(x) % -4))
    yield lambda x: (x * int((2 - x.shape[1]) / 2), x * round(len(x) / 2), x * round(len(x) / 3, 1))
    yield lambda x: (x[: math.ceil(len(x) / 3)] * 1, x[:, : int(x.shape[1] * 0.7)] * 1)
    yield lambda x: (x[: -(-len(x) // 2)] * 1, x[len(x) // 2 - 5 :] * 1, x[len(x) - 9 : 99] * 1)
    yield lambda x: F.pad(x, (0, -x.shape[1] % 4)).unflatten(1, (-1, 4)).amax(2)
    yield lambda x: (x * min(x.shape), x * max(len(x), 9), x * abs(len(x) - 20), x * (len(x) > 3))
    yield lambda x: (x * (len(x) << 2), x * (len(x) >> 1), x * (len(x) & 5), x * (len(x) | 8))
    yield lambda x: (
        x * 2 ** len(x),
        x * math.log2(len(x)),
        x * math.sin(len(x)),
        x * (len(x) // 2.5),
    )
    yield lambda x: (x * (len(x) ^ 2), x * (len(x) % 2.5), x * len(x) ** 1.5, x * math.exp(-len(x)))
    yield lambda x: torch.arange(len(x)) * len(x) ** 12 + x.numel() ** 5
    yield lambda x: (
        torch.arange(len(x), -1, -2),
        torch.arange(0, len(x), 0.7),
        torch.eye(*x.shape),
    )
    yield lambda x: (torch.linspace(0, len(x), x.shape[1]), torch.full((2,), len(x) / 2))
    yield lambda x: (
        torch.tensor(x.shape),
        torch.tensor([len(x) / 2, 1]),
        torch.full((2,), len(x) > 2),
    )
    yield lambda x: (*(x * 2).chunk(3, 1), *(x * 3).tensor_split(4), *(x * 4).split(len(x) // 2))
    yield lambda x: (x.reshape(x.shape[1], -1).t() + x, x.flatten()[:: len(x)] * 1)
    yield lambda x: (
        x.repeat_interleave(len(x) // 3, 0),
        x.repeat(1, len(x) - 5),
        x.roll(len(x) // 2, 1),
    )
    yield lambda x: (
        x.var(1, correction=len(x) - 5),
        x.clamp(max=len(x) / 10),
        x.add(x, alpha=len(x)),
    )
    yield lambda x: (x.shape[0] * 2, x.shape[1] / 2, x.numel() > 5, x + 1)
    yield lambda image: F.avg_pool2d(image, (image.shape[2] // 2, image.shape[3] // 3))
    yield lambda image: F.max_pool2d(image, image.shape[2:])
    yield lambda image: F.adaptive_avg_pool2d(image, (image.shape[2] // 2, image.shape[3] - 1))
    yield lambda image: image[..., ::2, 1::3][..., 1::2, ::2].flatten(1).cumsum(1)
    yield lambda image, n: (F.max_pool2d(image, n, n - 1), F.group_norm(image, n), image.flip(n))
    yield lambda image, kernel, n: F.conv2d(image, kernel, stride=n, padding=n - 1, dilation=n - 1)
    yield lambda x: (
        torch.tril_indices(*x.shape),
        torch.hann_window(len(x)),
        torch.fft.rfft(x, len(x)),
    )
    yield lambda x, n: (F.one_hot(x.argmax(0), len(x)), x.norm(n, 1), x.kthvalue(n)[0], x.diff(n))
    yield lambda x: (F.leaky_relu(x, 1 / len(x)), F.softplus(x, len(x)), x.abs() ** (1 / len(x)))
    yield lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, scale=len(x) ** -0.5)


KINDS = [special_values, integers, promotion, reductions, windows, sizes]
