import inspect

import torch

from dtfuzz.capture.recorder import recording


def calls_of(fn, *args):
    calls, read = [], []

    def listener(call):
        calls.append(call)
        return call.run()

    with recording(listener, read.append):
        result = fn(*args)
    return result, calls, read


def names(calls):
    return [call.func.overloadpacket.__name__ for call in calls]


def test_views_and_writes_arrive_as_they_are():
    x = torch.ones(2, 2)
    _, calls, read = calls_of(lambda: x.t()[0].add_(2, alpha=3).tolist())
    assert names(calls) == ["t", "select", "add_"]
    assert calls[-1].named == {"self": read[0], "other": 2, "alpha": 3}


def test_a_backward_op_has_the_line_of_its_forward_op():
    def step(x):
        y = x.sin()
        y.sum().backward()

    _, calls, _ = calls_of(step, torch.ones(2, requires_grad=True))
    cos = calls[names(calls).index("cos")]
    assert cos.backward
    assert not calls[0].backward
    assert cos.source == calls[0].source == f"{__file__}:{inspect.getsourcelines(step)[1] + 1}"


def test_the_bodies_of_cond_and_while_loop_are_recorded_and_differentiated():
    def doubling(x):
        (x,) = torch.while_loop(lambda x: x.sum() < 7, lambda x: (x * 2,), (x,))
        return torch.cond(x.sum() > 0, torch.neg, torch.exp, (x,))

    x = torch.ones(2, requires_grad=True)
    (gradient,), calls, _ = calls_of(lambda: torch.autograd.grad(doubling(x).sum(), x))
    assert gradient.tolist() == [-4, -4]
    for backward in (False, True):
        seen = names(call for call in calls if call.backward == backward)
        assert (seen.count("mul"), seen.count("neg"), seen.count("exp")) == (2, 1, 0)


def test_a_view_keeps_its_true_gradient_when_a_foreach_op_writes_to_its_base():
    def gradient(x):
        base = x * 1
        view = base[:1]
        torch._foreach_mul_([base], 3)
        return torch.autograd.grad(view.sum(), x)[0].tolist()

    x = torch.ones(2, requires_grad=True)
    assert calls_of(gradient, x)[0] == gradient(x) == [3, 0]
