"""Small programs of the kinds whose layout, aliasing and indexing compilers get wrong."""

import torch
import torch.nn.functional as F

from fault_inputs import put


def mutation():
    yield lambda x: put(x, slice(1, None), x[:-1].clone()).sum(0)
    yield lambda x: x.copy_(x.flip(0))
    yield lambda x: x.copy_(x.roll(3, 1) + x)
    yield lambda square: square.copy_(square.t().clone())
    yield lambda square: square.add_(square.t().contiguous()).diagonal()
    yield lambda square: square.copy_(square @ square)
    yield lambda x: x.sub_(x.mean(0)).div_(x.abs().amax(1, keepdim=True))
    yield lambda x: x.mul_(x[0].clone())
    yield lambda x: x.copy_(x.cumsum(1))
    yield lambda places: places.copy_(places[places % 5])
    yield lambda image: image.copy_(F.avg_pool2d(image, 3, 1, 1))
    yield lambda x: x.copy_(torch.cat([x[:, 5:], x[:, :5]], 1))
    yield lambda x, y: (lambda old: (x.copy_(y), y.copy_(old)))(x.clone())
    yield lambda x, y: (x + 1, x.copy_(y), y.add_(1), x * 2)
    yield lambda x: (lambda view: (x.add_(1), view * 2, view))(x[2:5].t())
    yield lambda x: (x[::2].mul_(2), x[:, ::3].add_(1), x.view(-1)[5:40].neg_())
    yield lambda square: (square.diagonal(1).zero_(), square.fill_diagonal_(3.0).triu_(-2))
    yield lambda x: [part.add_(i) for i, part in enumerate(x.split([2, 4, 5], 1))]
    yield lambda x: [part.mul_(i) for i, part in enumerate(x.unbind(0))][3]
    yield lambda x, places: put(x, slice(0, 5), x[places])
    yield lambda x, places: x.index_add_(0, places, x[:5].clone())
    yield lambda x, mask: x.masked_fill_(mask, 2).masked_scatter_(~mask, x.t().clone())
    yield lambda x: put(x, x > 0, 0.0)
    yield lambda gapped: gapped.mul_(2).t()[1]
    yield lambda turned, x: turned.add_(x).sum(0)
    yield lambda shifted: shifted[1:].zero_()
    yield lambda x: x.view(torch.int32).bitwise_and_(0x7FFFFFFF) + 0
    yield lambda x, y: torch.add(x, y, out=y)
    yield lambda x: (x * 2).t_().unsqueeze_(0).add_(1)
    yield lambda x: (x.detach().add_(1), x.data * 2)
    yield lambda x, y: torch._foreach_add_([x, y], [y * 2, x * 3])
    yield lambda ints, x: ints.copy_(x * 10) + 0.5
    yield lambda half, x: half.add_(x).float()
    yield lambda x: (lambda new: (new[0].zero_(), new, x))(x.contiguous().clone())
    yield lambda turned: (turned.reshape(-1).zero_(), turned.contiguous().add_(1))
    yield lambda x: (x.reshape(-1)[3:9].zero_(), x.contiguous().add_(1), x.float().mul_(2))
    yield lambda x: x.as_strided((3, 3), (12, 2), 4).add_(1).sum()
    yield lambda z: (z.real.mul_(2), z.imag.zero_(), z.conj() * 1j)
    yield lambda point, x: (point.add_(1) * x, point.mul_(point))
    yield lambda x: F.relu(F.dropout(x, 0.5, False), inplace=True)
    yield lambda x, row: put(torch.zeros_like(x), 2, row).add_(x.zero_())


def tracing():
    """What AOTAutograd's graph alone does not get right, or states in an unusual way."""
    yield lambda x: x.unfold(1, 2, 3).mul_(3).sum()
    yield lambda shifted: shifted[1:].unfold(-1, 2, 5).zero_() + 1
    yield lambda shifted: shifted.as_strided((2, 2), (11, 2), 40).add_(1).sum()
    yield lambda shifted: (shifted[0].zero_().sum(), shifted.as_strided((2, 2), (11, 2), 40) * 2)
    yield lambda shifted: shifted.add_(1).as_strided((3, 3), (2, 1), 40) * 1
    yield lambda shifted: shifted.as_strided_scatter(shifted[:2, :2], (2, 2), (11, 1), 40)
    yield lambda turned: turned.tril_().as_strided((3, 3), (2, 1)) * 1
    yield lambda turned, mask: (turned * 2).masked_fill_(mask, 1).cumsum_(0).t().view(-1)
    yield lambda square: torch.linalg.inv(square @ square.t() + torch.eye(9))
    yield lambda x: (torch._assert_async((x < 100).all(), "too large"), x + 1)
    yield lambda x: torch.lstm(
        x[:, None], [x[:1, None, :2]] * 2, [x[[0] * 8], x[:2, :8].t()], False, 1, 0.0, *[False] * 3
    )
    yield lambda x, row, row2: F.batch_norm(x, row, row2.abs_(), training=True, momentum=0.3)
    yield lambda x, places: F.embedding(places, x, max_norm=1.0)
    yield lambda x: (x.new_full((2,), len(x) / 3), torch.full_like(x, len(x) / 3))
    yield lambda x, y: torch.addmm(x, x[:, :7], y, beta=1 / len(x), alpha=len(x))
    yield lambda x, n: (x.sum(n - 3), x.softmax(n - 2), x.round(decimals=n), x.polygamma(n - 2))


def identities():
    yield lambda x: (x + 0, x * 1, x / 1, x - 0.0, x**1, x.neg().neg(), x.clone(), x.add_(1))
    yield lambda x: (torch.cat([x]), torch.stack([x])[0], x.repeat(1, 1), x.tile(1), x.neg_())
    yield lambda x: (F.pad(x, (0, 0)), x.roll(0, 0), x.flip(0).flip(0), x.roll(7, 0), x.zero_())
    yield lambda x: (x.to(torch.float32), x.to(copy=True), x.double().float(), x.contiguous())
    yield lambda x: (x[:], x.view_as(x), x.expand(7, 11), x.t().t(), x.squeeze(), x.detach())
    yield lambda column: (column.sum(1), column.mean(1, True), column.amax(1), column.cumsum(1))
    yield lambda column: (column.flip(1), column.sort(1)[0], column.prod(1), column.max(1)[0])
    yield lambda ints: (ints.floor(), ints.ceil(), ints.round(), ints.trunc(), ints // 1, ints | 0)
    yield lambda mask: (mask & mask, mask | False, mask.bool(), ~~mask, mask.clone())
    yield lambda u8: (u8.abs(), u8.relu(), u8.clamp(0, 255), u8.nan_to_num(), u8 << 0)
    yield lambda x: (x.conj(), x.real, x.resolve_conj(), x.conj_physical(), +x, x.positive())
    yield lambda x: (F.dropout(x, 0.0), F.dropout(x, 0.5, False), F.alpha_dropout(x, 0.5))
    yield lambda image: (F.interpolate(image, scale_factor=1.0), F.avg_pool2d(image, 1))
    yield lambda image: (F.adaptive_avg_pool2d(image, (9, 13)), F.max_pool2d(image, 1))
    yield lambda image: (F.pixel_shuffle(image, 1), F.channel_shuffle(image, 1))
    yield lambda image: F.interpolate(image, size=(9, 13), mode="bilinear")
    yield lambda x, y: (x.slice_scatter(y), torch.where(torch.tensor(True), x, y), y.add_(1))
    yield lambda x: (
        x[torch.arange(7)],
        x.index_select(1, torch.arange(11)),
        x.narrow_copy(0, 0, 7),
    )
    yield lambda x, empty: (torch.cat([empty, x]), torch.cat([x, torch.empty(0)]), x.zero_())
    yield lambda x: (lambda a, b: (a.add_(1), b))(x.sin(), x.sin())
    yield lambda x: (x.sin(), x.sin(), torch.zeros(3), torch.zeros(3))
    yield lambda x: (lambda new: (new, new.t(), new[1], new))(x * 2)
    yield lambda x: (torch.einsum("ij->ij", x), x.sum_to_size(7, 11), x.type_as(x), x.flatten(1))
    yield lambda point: (point.sum(), point.mean(), point.max(), point.flatten(), point.t())
    yield lambda x, n: (x * (n - 2), x + (n - 3), x.repeat(n - 2, 1), F.pad(x, (0, n - 3)))


def strides():
    yield lambda turned, gapped, repeated, windows: turned * gapped + repeated - windows
    yield lambda turned, gapped: (turned + 1, gapped + 1, turned.clone(), gapped.clone())
    yield lambda repeated, windows: (repeated.sum(0), windows.sum(0), repeated.clone(), windows * 2)
    yield lambda gapped, turned: (gapped @ turned.t(), gapped.t() @ turned)
    yield lambda repeated, windows: (repeated @ windows.t(), windows.softmax(0))
    yield lambda turned: (turned.flatten(), turned.argmax(), turned.cumsum(0), turned.sort(0)[0])
    yield lambda turned: (torch.zeros_like(turned), turned.double(), turned.flip(0), turned.tril())
    yield lambda shifted: shifted.as_strided((4, 4), (2, 3)) + 1
    yield lambda shifted: shifted.as_strided((4, 4), (2, 3), 1) + 1
    yield lambda gapped: gapped.as_strided((4, 4), (25, 1)) + 1
    yield lambda turned: (turned * 2).as_strided((5, 5), (1, 9), 2).clone()
    yield lambda x: (x + 1)[2:].as_strided((3, 3), (1, 2), 1) * 2
    yield lambda x: (x + 1)[:, 1:4].as_strided((7, 5), (11, 1)) * 2
    yield lambda last, kernel: F.conv2d(last, kernel, padding=1).relu()
    yield lambda last: (F.max_pool2d(last, 2), F.interpolate(last, scale_factor=2), last.mean(0))
    yield lambda last, image: (last + image, image + last, torch.cat([last, last], 1))
    yield lambda last: (F.group_norm(last, 3), F.pad(last, (1, 2)), F.layer_norm(last, (13,)))
    yield lambda image: image.to(memory_format=torch.channels_last).permute(0, 2, 3, 1).view(-1)
    yield lambda gapped, places: (gapped[places], gapped.t()[:, places], gapped.diagonal(2) * 1)
    yield lambda x: (x.t() * 2).t().view(-1)
    yield lambda x: torch.empty_strided((7, 11), (1, 9)).copy_(x)
    yield lambda x: (x * 2).stride(0) + x.t().sin().stride(1) + x
    yield lambda z: (z.conj() * z, z.mH @ z, z.conj().imag + 1, torch.view_as_real(z.t()) * 2)
    yield lambda x: (x[:, :10].contiguous().view(torch.int64), x.t().view(torch.int32) + 1)


def empties():
    yield lambda empty: (empty.sum(), empty.mean(), empty.prod(0), empty.mean(0), empty.var(0))
    yield lambda empty: (empty.any(), empty.all(0), empty.logsumexp(0), empty.norm(), empty.amax(1))
    yield lambda empty: (empty.softmax(0), empty.cumsum(0), *empty.sort(0), empty.argmin(1))
    yield lambda hollow, empty, x: (hollow @ empty, torch.addmm(x, hollow, empty, beta=2))
    yield lambda empty, x: (empty @ x.t(), F.linear(empty, x), F.layer_norm(empty, (11,)))
    yield lambda empty: (F.pad(empty, (1, 1, 2, 0), value=3), empty.repeat(2, 2), empty.roll(1, 0))
    yield lambda x: (x[5:2].sum(0), x[:, 20:] + 1, x[7:].t().sum(1), x.repeat(0, 2), x.topk(0)[0])
    yield lambda x, places: (
        x[places[:0]],
        x.index_add(0, places[:0], x[:0]),
        put(x, places[:0], 1),
    )
    yield lambda image, kernel: (F.conv2d(image[:0], kernel), F.max_pool2d(image[:0], 2))
    yield lambda empty, places: (F.cross_entropy(empty, places[:0]), F.mse_loss(empty, empty))
    yield lambda empty, hollow: (empty.add_(1), hollow.zero_(), torch.stack([empty, empty], 1))
    yield lambda x, n: (
        x[: n - 3].sum(0),
        x[n:n] * 2,
        torch.cat([x[: n - 3], x]),
        torch.ones(n - 3),
    )
    yield lambda hollow: (hollow.tril(), hollow.flip(1), hollow.diagonal().sum(), hollow.nansum(1))


def indexing():
    yield lambda x, negative: (x[negative], x[:, negative], x[negative, negative], x.take(negative))
    yield lambda cube, negative: (
        cube[1, :, negative],
        cube[negative % 5, :, negative],
        cube[..., -1],
    )
    yield lambda cube, negative: cube[:, negative[:, None], negative]
    yield lambda x, places: x.index_put((places,), x[:5], accumulate=True)
    yield lambda x, places: (x.index_put((places,), x[:5]), x.index_copy(0, places, x[2:]))
    yield lambda x, negative: (x.index_fill(0, negative, 2), put(x, (negative, negative), 5.0))
    yield lambda x, places: put(x, places, x[places] + 1)
    yield lambda mask, places: mask.index_put((places,), mask[:5], accumulate=True)
    yield lambda x, mask, point: x.index_put((mask,), point, accumulate=True)
    yield lambda x, mask, row: put(x, mask[:, 0], row)
    yield lambda x, places: [
        x.scatter_reduce(0, places[:, None].expand(5, 9), x, kind, include_self=False)
        for kind in ("sum", "prod", "mean", "amax")
    ]
    yield lambda ints, places: ints.scatter_reduce(1, places[None], ints, "mean")
    yield lambda x, places: (x.gather(1, places[None]), x.scatter(1, places[:, None], 2.0))
    yield lambda x: (x[-20:20], x[-3:-1], x[:, -9::4], x[:, 1:100:3], x.narrow(1, -4, 3) + 1)
    yield lambda x: (x[torch.arange(7) - 7], x[-torch.arange(7)], x[(torch.arange(9) - 4) % 7])
    yield lambda x: (x[torch.arange(-4, 4) // 3], x[torch.tensor(-2)] * 1, x[[0, -1], [-1, 0]])
    yield lambda x: (x.slice_scatter(x[:, :3], 1, -8, 100, 3), x.select_scatter(x[0], 0, -2))
    yield lambda x: (x.roll(-25, 1), x.roll(13), x.rot90(-1), x.tril(-20), x.triu(-2), x.diag(-3))
    yield lambda x: (
        F.pad(x, (-2, 3, 1, -4)),
        F.pad(x, (-1, 4), "reflect"),
        F.pad(x, (11, 2), "circular"),
    )
    yield lambda x: (
        F.pad(x, (-3, 20), "replicate"),
        F.pad(x.exp(), (1, 1)).log(),
        F.pad(x, (2, 0)) + 1,
    )
    yield lambda x, places: (F.embedding(places, x, 3), F.one_hot(places, 9), x[places.int()])
    yield lambda x, places: F.cross_entropy(
        x[:5], places, x[6].abs(), ignore_index=3, label_smoothing=0.1
    )
    yield lambda ties: torch.searchsorted(ties.sort()[0], ties, right=True)
    yield lambda x, n, minus: (x[minus] * 1, x[minus:] * 1, x[:minus, n::n] * 1, x.roll(minus, 1))
    yield lambda x, n, minus: (
        x.tril(minus),
        x.diagonal(n) * 1,
        x.topk(n)[0],
        x.unfold(1, n, n) * 1,
    )


def gradients():
    """Their floating-point inputs require gradients."""
    for mode in ("sum", "mean", "max"):
        yield lambda x, places, mode=mode: F.embedding_bag(places, x, places[1::2] // 2, mode=mode)
        yield lambda x, places, mode=mode: F.embedding_bag(
            places[None], x, mode=mode, padding_idx=6
        )
    yield lambda x, row, places: F.embedding_bag(
        places, x, torch.tensor([0, 2, 2, 5]), None, 2, False, "sum", False, row[:5], True
    )
    yield lambda x, mask, cube: x.masked_scatter(mask[0], cube)
    yield lambda cube, column, point: (F.prelu(cube, column[:, 0]), F.prelu(cube, point))
    yield lambda cube, image: [
        F.interpolate(cube, scale_factor=1.7),
        F.interpolate(cube, scale_factor=0.6, mode="linear"),
        F.interpolate(image, scale_factor=2, mode="bilinear"),
        F.interpolate(image, (5, 4), mode="bicubic", antialias=True),
        F.interpolate(image[None], (2, 5, 4), mode="nearest-exact"),
    ]
    yield lambda turned, mask: (turned * 2).masked_fill_(mask, 1).tril_()
    yield lambda x, cube: torch.cdist(x, cube, 1.0)
    yield lambda image: F.fractional_max_pool2d(
        image, 2, 4, _random_samples=torch.full((2, 3, 2), 0.4)
    )
    yield lambda image: F.interpolate(image, (4, 15), mode="lanczos", antialias=True)
    yield lambda x, places: (F.multi_margin_loss(x[:5], places), F.hardshrink(x))
    yield lambda x: torch.segment_reduce(x, "max", lengths=torch.tensor([2, 0, 5]), initial=-9)
    yield lambda x: (lambda new: (new.unfold(1, 2, 3).mul_(3), new)[1])(x * 2)
    yield lambda x, ints: torch.lstm(
        ints[:2, None] / 50,
        [x[:1, None, :2]] * 2,
        [x[[0] * 8], x[:2, :8].t()],
        False,
        1,
        0.0,
        *[False] * 3,
    )


KINDS = [mutation, tracing, identities, strides, empties, indexing]
