"""The stage functions, and a registry that imports each one only when its stage runs.

To add a stage:
1. Write `run_<name>_stage(context)` in this package. It writes to `context.get_stage_directory(name)`, and
   returns a summary for the stage's manifest.
2. Register it in `STAGE_FUNCTIONS`.
3. Declare its upstream stages and fingerprint inputs in `xf2t.pipeline.graph._define_stages`.

A stage that needs neither torch nor Ray must not be in a module that imports them at the top level.
"""

from collections.abc import Callable
from pkgutil import resolve_name

from xf2t.storage.manifest import Summary

STAGE_FUNCTIONS = {
    "prepare": "xf2t.pipeline.stages.prepare:run_prepare_stage",
    "trusted": "xf2t.pipeline.stages.trusted:run_trusted_stage",
    "ground": "xf2t.pipeline.stages.fit:run_ground_stage",
    "coverage": "xf2t.pipeline.stages.classifiers:run_coverage_stage",
    "coherence": "xf2t.pipeline.stages.classifiers:run_coherence_stage",
    "publish": "xf2t.pipeline.stages.publish:run_publish_stage",
    "plan": "xf2t.pipeline.stages.fit:run_plan_stage",
    "initialize": "xf2t.pipeline.stages.fit:run_initialize_stage",
    "unigrams": "xf2t.pipeline.stages.fit:run_unigrams_stage",
    "noisy": "xf2t.pipeline.stages.train:run_noisy_stage",
    "denoised": "xf2t.pipeline.stages.train:run_denoised_stage",
    "score": "xf2t.pipeline.stages.score:run_score_stage",
    "train": "xf2t.pipeline.stages.train:run_train_stage",
    "reinforce": "xf2t.pipeline.stages.train:run_reinforce_stage",
    "validate": "xf2t.pipeline.stages.generate:run_validate_stage",
    "package": "xf2t.pipeline.stages.publish:run_package_stage",
    "generate": "xf2t.pipeline.stages.generate:run_generate_stage",
    "evaluate": "xf2t.pipeline.stages.evaluate:run_evaluate_stage",
}
"""Stage name -> "module:function", in execution order. The names are directories of stored runs."""


def load_stage_function(stage_name: str) -> Callable[..., Summary]:
    """Import and return the function of `stage_name`. It takes a `StageContext` and any substage names."""
    return resolve_name(STAGE_FUNCTIONS[stage_name])
