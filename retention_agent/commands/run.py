"""Planning and applying. Each function imports only its own half, since both are slow to load."""

from retention_agent.ledger.plan import Plan
from retention_agent.ledger.results import RunResult
from retention_agent.ledger.state import LedgerState
from retention_agent.reconcile.reconciliation import Reconciliation
from retention_agent.workspace import Workspace


def plan_and_save(workspace: Workspace) -> Plan:
    plan, _ = _plan(workspace, workspace.ledger.read())
    workspace.folder.save_plan(plan)
    return plan


def apply_saved_plan(workspace: Workspace, plan: Plan | str | None) -> RunResult:
    """Apply a plan, given itself or its id, or by default the latest that was saved."""
    with workspace.locked() as state:
        return _apply(workspace, state, plan if isinstance(plan, Plan) else workspace.folder.load_plan(plan))


def plan_and_apply(workspace: Workspace) -> RunResult:
    with workspace.locked() as state:
        return _apply(workspace, state, *_plan(workspace, state))


def _plan(workspace: Workspace, state: LedgerState) -> tuple[Plan, Reconciliation]:
    from retention_agent.planner.planning import make_plan

    return make_plan(workspace.context, workspace.pool, workspace.catalog, workspace.ledger, state)


def _apply(
    workspace: Workspace, state: LedgerState, plan: Plan, reconciled: Reconciliation | None = None
) -> RunResult:
    from retention_agent.engine.apply import apply_plan

    result = apply_plan(
        workspace.new_transaction(state, "apply", plan.id), workspace.catalog, plan, reconciled
    )
    # A run that changes nothing leaves no manifest, so `status` learns of it from the state folder.
    workspace.folder.save_result(result)
    return result
