"""``mmdgen flow``."""

import argparse

from mmdgen.run.flows import run_flow


def run(args: argparse.Namespace) -> None:
    summary, folder = run_flow(args.config, args.out, args.device, args.settings)
    print(f"the plain flow ends at {summary['median_ratio']:.3g} times the noisy one's error (median over seeds)")
    print(f"wrote flow.gif, mmd2.png, metrics.csv and summary.json to {folder}")
