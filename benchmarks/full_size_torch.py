"""The layers and steps of `full_size` in PyTorch, and exported from there to ONNX Runtime."""

import io
import warnings

import torch
import torch.nn.functional as F
from architectures import EPS, LEARNING_RATE, MOMENTUM, Layers


class Net(Layers):
    def __init__(self, forward, trains, dtype):
        super().__init__(forward, trains)
        self.dtype = getattr(torch, dtype)
        self.relu, self.relu6, self.gelu, self.silu = F.relu, F.relu6, F.gelu, F.silu
        self.mean, self.transpose, self.concat = torch.mean, torch.permute, torch.cat
        self.embed, self.attention = F.embedding, F.scaled_dot_product_attention

    def adopt(self, array, learned):
        tensor = torch.from_numpy(array)
        if tensor.is_floating_point():
            tensor = tensor.to(self.dtype)
        if tensor.ndim == 4:  # the layout in which PyTorch is faster on a CPU
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.requires_grad_(learned and self.trains)

    def conv(self, x, width, ksize, stride=1, groups=1):
        W = self.filters(x, width, ksize, groups)
        return F.conv2d(x, W, stride=stride, padding=(ksize - 1) // 2, groups=groups)

    def linear(self, x, width):
        return F.linear(x, *self.weight_and_bias(x, width))

    def batch_norm(self, x):
        (gamma, beta), (mean, var) = self.scale_and_shift(x, 1), self.mean_and_variance(x)
        return F.batch_norm(x, mean, var, gamma, beta, self.trains, eps=EPS)

    def layer_norm(self, x):
        return F.layer_norm(x, (self.size(x, -1),), *self.scale_and_shift(x, -1), eps=EPS)

    def group_norm(self, x, groups):
        return F.group_norm(x, groups, *self.scale_and_shift(x, 1), eps=EPS)

    def max_pool(self, x):
        return F.max_pool2d(x, 3, stride=2, padding=1)

    def upsample(self, x):
        return F.interpolate(x, scale_factor=2)


def eager(net, _example):
    def infer(x):
        with torch.inference_mode():
            return net(x)

    if not net.trains:
        return infer
    parameters = [array for array in net.arrays if array.requires_grad]
    optimizer = torch.optim.SGD(parameters, LEARNING_RATE, MOMENTUM, fused=True)

    def train(x):
        optimizer.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train


def exported(net, example):
    import onnxruntime

    class Module(torch.nn.Module):
        def forward(self, x):
            return net(x)

    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # that the sizes are fixed in the graph
        torch.onnx.export(Module(), (example,), graph, input_names=["input"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"input": x})[0]
