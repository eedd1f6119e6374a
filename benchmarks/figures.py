"""How samples are summed up. Samples are seconds."""

from statistics import median, quantiles


def ms(seconds):
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1}f} ms"


def spread(samples):
    """The median, and the 95th percentile in brackets."""
    return f"{ms(median(samples))} ({ms(quantiles(samples, n=20, method='inclusive')[-1])})"


def ratio(samples, baseline):
    return f"{median(samples) / median(baseline):.1f}x"
