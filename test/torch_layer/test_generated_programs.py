"""Random programs through the backend, which move with the run's seed, and the machinery that judges them."""

import random

import compile_options
import program_check
import program_lines
import pytest
import torch
from random_programs import FIXED, SYMBOLIC, Program


def first_having(ingredients, first_seed, device="cpu"):
    programs = (Program(seed, large=device == "cuda") for seed in range(first_seed, first_seed + 2000))
    return next(each for each in programs if ingredients <= each.ingredients)


def assert_passes(program, device, **how):
    verdict = program_check.check(program, device, **how)
    if verdict.outcome in (program_check.INDUCTOR_FAILS, program_check.NO_CALL):
        pytest.skip(f"seed {program.seed}: {verdict.outcome}")
    assert verdict.outcome == program_check.PASS, verdict.report


@pytest.mark.parametrize("ingredient", program_lines.INGREDIENTS)
@pytest.mark.sweep("ingredient", one_in=4)
def test_a_program_with_each_ingredient(device, first_seed, ingredient):
    assert_passes(first_having({ingredient, FIXED}, first_seed, device), device)


@pytest.mark.parametrize("number", range(6))
@pytest.mark.sweep("number", one_in=12)
def test_a_program_at_twelve_sets_of_sizes(device, first_seed, number):
    assert_passes(first_having({SYMBOLIC}, first_seed + 100 * number, device), device)


@pytest.mark.parametrize("option", compile_options.OPTIONS)
@pytest.mark.slow
def test_a_program_through_inductor_with_each_option(device, first_seed, option):
    seeds = range(first_seed, first_seed + 2000)
    if (seed := next((each for each in seeds if option in compile_options.draw_options(each)), None)) is None:
        pytest.skip("this version of PyTorch lacks the option")
    assert_passes(Program(seed, large=device == "cuda"), device, inductor=True, sizes=2)


def test_every_line_is_one_that_pytorch_accepts():
    """Or else it would never be drawn, and nobody would notice."""
    program, x = Program(0), torch.ones(4, 6, 8)
    for name, templates in program_lines.INGREDIENTS.items():
        for template in templates:
            program.lines = []
            program.add_line(random.Random(0), name, [template], x)
            assert program.lines, template


def test_wrong_values_and_false_facts_are_found():
    program = first_having({"picked copies", FIXED}, 0)
    arguments, function = program.arguments(0, "cpu"), program.function()
    eager, exact = (program_check.observe(program, function, arguments, dtype) for dtype in (None, torch.float64))
    assert not program_check.problems(program, eager, eager, exact)
    values, facts = {name: each * 2 + 1 for name, each in eager.values.items()}, {n: ~f for n, f in eager.facts.items()}
    found = program_check.problems(program, program_check.Observed(values, facts, 2**30), eager, exact)
    assert {"the result", "x afterwards", "the result's memory", *facts} <= found.keys()
