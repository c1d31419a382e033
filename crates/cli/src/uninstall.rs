//! `berth uninstall`.

use berth_manager::{ClusterOptions, Selection, uninstall};
use berth_runtime::{Context, Role, WriteLimits};
use clap::Args;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Also take Berth's finalizers off every object, so that each can be deleted with no manager.
    #[arg(long)]
    remove_finalizers: bool,
    /// Only lift Berth's scheduling gate from the pods of running jobs, as after switching queue off.
    #[arg(long, conflicts_with = "remove_finalizers")]
    only_gates: bool,
    /// Whose finalizers to remove, written as for `berth run`.
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true, requires = "remove_finalizers")]
    controllers: Selection,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let limits = WriteLimits { per_second: 200, burst: 200 };
    let context = Context::new(options.cluster.connect().await?, "", "uninstall", Role::Standalone, limits);
    if options.remove_finalizers {
        uninstall::ensure_no_controller_runs(&context, &options.controllers).await?;
    }
    if !options.only_gates {
        uninstall::remove_webhooks(&context).await?;
    }
    let ungated = uninstall::lift_gates(&context).await?;
    println!("Pods that lost Berth's scheduling gate: {ungated}.");
    if options.only_gates {
        return Ok(());
    }
    uninstall::remove_conversion(&context).await?;
    println!("The webhooks are removed. The CRDs and their objects are kept.");
    match options.remove_finalizers {
        true => {
            println!(
                "Objects that lost a finalizer: {}.",
                uninstall::remove_finalizers(&context, &options.controllers).await?
            )
        }
        false => {
            println!("So are their finalizers. If no manager will follow, run berth uninstall --remove-finalizers.")
        }
    }
    Ok(())
}
