"""The stages that make or improve a policy: `warmstart`, `train`, `tune` and `shrink`."""
