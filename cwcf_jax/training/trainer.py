"""A run is four functions with values between them: plan, fit, select, write."""

from cwcf_jax.methods.compiled import CompiledMethod
from cwcf_jax.training import fitting, selection, writing
from cwcf_jax.training.learning import Learned
from cwcf_jax.training.planning import Plan
from cwcf_jax.training.run import Run


def carry_out(plan: Plan, learned: Learned | Exception | None = None) -> Run:
    """Takes a run from its plan to its result. `learned` is its entry from `fitting.learn`, in a sweep."""
    # A compiled method is read back from its checkpoints, whereas a search would have to be repeated.
    # So would a run of an earlier release, with a result that may differ.
    if (plan.former or not isinstance(plan.method, CompiledMethod)) and (run := writing.already_written(plan)):
        return run
    # The guess comes first, since a time limit could not foresee how long its fit takes.
    with plan.callbacks.phase("learning from the free columns"):
        guess = selection.fit_guess(plan)
    fitted = fitting.fit(plan, learned)
    with plan.callbacks.phase("choosing the policy" if fitted.progress else "searching"):
        selected = selection.select(plan, fitted, guess)
    return writing.write(plan, selected)
