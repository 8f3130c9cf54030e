"""How a case gets its id, whether it comes from a file, a script or Langfuse. Stored runs depend on it."""

from agent_eval_action.model.runs import as_text, digest


def stated_id(metadata: object, item_id: object) -> str:
    """`metadata.case_id`, or else the item's own id. Empty if it has neither."""
    in_metadata = metadata.get("case_id") if isinstance(metadata, dict) else None
    return as_text(in_metadata) or as_text(item_id)


def case_id(metadata: object, item_id: object, case_input: object) -> str:
    return stated_id(metadata, item_id) or digest(case_input)
