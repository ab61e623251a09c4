"""An estimate of what a policy saves each month. List prices are those of AWS in us-east-1."""

from dataclasses import dataclass
from datetime import timedelta

from retention_agent.ledger.results import TierTotal, Totals
from retention_agent.policy.model import Policy, Tier
from retention_agent.report.status import Saving

_KIB = 1024
_GB = 1024**3
"""Storage is billed by the binary gigabyte."""
_MONTH_DAYS = 30
_AMORTISATION_DAYS = 360
"""What is paid once for data that stays for good is spread over this long."""


@dataclass(frozen=True)
class Tariff:
    storage: float
    """Dollars per GB-month."""
    requests: float = 0.0
    """Dollars per 1,000 writes."""
    minimum_days: int = 0
    minimum_kib: int = 0
    """A smaller object is billed as this large."""
    indexed: bool = False
    """Each object adds 32 KiB in its own class and 8 KiB in STANDARD."""


_SOURCE_DISK, _ARCHIVE_DISK = Tariff(0.08), Tariff(0.015)
_S3_TARIFFS = {
    "STANDARD": Tariff(0.023, 0.005),
    "INTELLIGENT_TIERING": Tariff(0.023, 0.005),
    "STANDARD_IA": Tariff(0.0125, 0.01, 30, minimum_kib=128),
    "ONEZONE_IA": Tariff(0.01, 0.01, 30, minimum_kib=128),
    "GLACIER_IR": Tariff(0.004, 0.02, 90, minimum_kib=128),
    "GLACIER": Tariff(0.0036, 0.03, 90, indexed=True),
    "DEEP_ARCHIVE": Tariff(0.00099, 0.05, 180, indexed=True),
}
_STANDARD = _S3_TARIFFS["STANDARD"]


def monthly_saving(policy: Policy, totals: Totals) -> Saving:
    """What the reclaimed bytes would cost in the source, less what the archive costs."""
    source_tariff = _STANDARD if policy.source.is_s3 else _SOURCE_DISK
    source = totals.reclaimed_bytes / _GB * _price_or(policy.source.price, source_tariff.storage)
    requests = totals.files_thinned * source_tariff.requests / 1000 * _MONTH_DAYS / _AMORTISATION_DAYS
    storage = minimums = 0.0
    assumed = policy.source.price is None
    # The guard's files stay in the first tier, in the default storage class.
    guard = TierTotal((policy.tiers or [policy.ledger_place])[0].path, None, totals.overhead_bytes, parts=0)
    for total in (*totals.tiers, guard) if guard.bytes else totals.tiers:
        tier, days = _tier_of(policy, total)
        tariff = _S3_TARIFFS[total.storage_class or "STANDARD"] if tier.is_s3 else _ARCHIVE_DISK
        price = _price_or(tier.price, tariff.storage)
        stored = total.bytes / _GB * price
        billed = (stored + _padding_cost(total, tariff, price)) * max(1, tariff.minimum_days / days)
        storage, minimums = storage + stored, minimums + billed - stored
        # An object is written in STANDARD and read back, and only then copied into its class.
        list_price = tariff.requests + (_STANDARD.requests if total.storage_class else 0)
        requests += total.objects * _price_or(tier.request_price, list_price) / 1000 * _MONTH_DAYS / days
        assumed |= tier.price is None
    return Saving(source - storage - minimums - requests, source, storage, minimums, requests, assumed)


def _price_or(configured: float | None, list_price: float) -> float:
    return list_price if configured is None else configured


def _padding_cost(total: TierTotal, tariff: Tariff, price: float) -> float:
    """The price of bytes that are billed and not stored."""
    short = sum(max(0, tariff.minimum_kib - kib) * count for kib, count in total.object_sizes.items())
    index = total.objects * (32 * price + 8 * _STANDARD.storage) if tariff.indexed else 0
    return (short * price + index) * _KIB / _GB


def _tier_of(policy: Policy, total: TierTotal) -> tuple[Tier, float]:
    """The tier whose prices apply, and the days that a part spends in it."""
    for i, tier in enumerate(policy.tiers):
        if (tier.path, tier.storage_class) == (total.tier, total.storage_class):
            ends = [later.after for later in policy.tiers[i + 1 :]] + [policy.delete_after]
            end = min((time for time in ends if time is not None), default=None)
            if end is None:
                return tier, _AMORTISATION_DAYS
            return tier, max(1, (end - (tier.after or timedelta(0))) / timedelta(days=1))
    return Tier(path=total.tier), _AMORTISATION_DAYS
