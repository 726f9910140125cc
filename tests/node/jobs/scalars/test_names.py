import pytest

from tpi.node.jobs.scalars import names


@pytest.mark.parametrize(
    ("wanted", "available", "meant"),
    [
        ("loss", "loss val_loss", "loss"),
        ("loss", "train/loss train/train_loss eval/loss eval/runtime", "eval/loss"),
        ("loss", "train/loss train/train_loss", "train/loss"),
        ("loss", "Loss/train Loss/test", "Loss/test"),
        ("loss", "train_loss_step train_loss_epoch", "train_loss_epoch"),
        ("val_loss", "train/loss eval/loss", "eval/loss"),
        ("train/loss", "train/loss eval/loss", "train/loss"),
        ("accuracy", "train_acc val_acc gradient_accumulation", "val_acc"),
        ("f1", "eval/macro_f1 loss", "eval/macro_f1"),
        ("loss", "g_loss d_loss lr", "d_loss g_loss"),
        ("los", "loss", ""),
        ("/", "loss", ""),
    ],
)
def test_which_scalar_a_name_means(wanted, available, meant):
    assert names.meant_by(wanted, available.split()) == meant.split()
    assert all(names.could_mean(wanted, name) for name in meant.split())


def test_which_values_are_good():
    low, high = "eval/loss reward_loss top1_error val_ppl WER", "val_acc test_acc1 metrics/mAP50(B) rollout/ep_rew_mean"
    assert [set(map(names.better, each.split())) for each in (low, high, "lr grad_norm")] == [{"low"}, {"high"}, {None}]
