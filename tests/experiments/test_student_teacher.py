import torch

from mmdgen.experiments.dense_student import DenseStudent
from mmdgen.experiments.neurons import Neurons
from mmdgen.heads import FeatureMap


def test_the_neurons_closed_forms_match_autograd():
    inputs, particles = torch.randn(7, 4, dtype=torch.float64), torch.randn(5, 15, dtype=torch.float64)
    neurons, coefficients = Neurons(inputs), torch.randn(1, 7, dtype=torch.float64)
    w, a = particles[2, :12].reshape(3, 4), particles[2, 12:]
    torch.testing.assert_close(neurons(particles, inputs)[2, 1], torch.exp(-((a @ (w @ inputs[1]).relu()) ** 2) / 4))
    expected = FeatureMap.gradient(neurons, particles, inputs, coefficients)
    torch.testing.assert_close(neurons.gradient(particles, inputs, coefficients), expected)
    torch.testing.assert_close(neurons.gram(particles, inputs), FeatureMap.gram(neurons, particles, inputs))


def test_the_dense_student_steps_along_its_residuals_times_the_noised_slopes():
    student, inputs, targets = DenseStudent(4, 3, 2), torch.randn(7, 4) / 4, torch.rand(7)

    def responses(first, second):
        return torch.exp(-(((inputs.double() @ first.T).relu() @ second.T) ** 2) / 4)

    clean = [w.double() for w in student.weights]
    torch.manual_seed(1)
    noised = [(w + 0.3 * torch.randn(w.shape)).requires_grad_() for w in clean]
    slopes = torch.autograd.grad(((responses(*clean).mean(1) - targets) * responses(*noised).sum(1)).mean(), noised)
    torch.manual_seed(1)
    student.step(inputs, targets, step_size=0.5, beta=0.3)
    torch.testing.assert_close(student.weights, [(w - 0.5 * slope).float() for w, slope in zip(clean, slopes)])


def test_an_epoch_draws_every_input_once():
    neurons = Neurons(torch.arange(12.0)[:, None])
    first, second = (torch.cat([neurons.draw(4, None) for _ in range(3)]).flatten().tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second
