//! Translates pinned plugin versions between clusters. A version number is specific to one cluster,
//! while a digest identifies the module in any.

use anyhow::{Context, Result};
use tidegate_proto::Plugin;

use super::state::{Actual, Wanted, WantedPlugin};

/// The digest that a file gives for the version of an attachment, or of a view's filter.
pub struct Pin {
    pub name: String,
    /// The filter's index in its view. `None` for an attachment.
    pub step: Option<usize>,
    pub digest: String,
}

/// Sets each pinned version to the number that its module has in this cluster.
pub fn resolve(wanted: &mut Wanted, actual: &Actual) -> Result<()> {
    for Pin { name, step, digest } in &wanted.pins {
        let (plugin, version, file) = match step {
            None => {
                let (attachment, file) =
                    wanted.attachments.get_mut(name).expect("a pin has its attachment");
                (&attachment.plugin, &mut attachment.version, file)
            }
            Some(step) => {
                let (view, file) = wanted.views.get_mut(name).expect("a pin has its view");
                let filter = &mut view.filters[*step];
                (&filter.plugin, &mut filter.version, file)
            }
        };
        let deployed = wanted.plugins.get(plugin).map(|(plugin, _)| plugin);
        let number = number_of(digest, *version, actual.plugins.get(plugin), deployed).with_context(|| {
            format!(
                "{}: {name} pins a module that plugin {plugin} does not have here; deploy it first, \
                 or leave out `version` and `digest`",
                file.display()
            )
        })?;
        *version = Some(number);
    }
    Ok(())
}

/// The number of the version that has `digest`. `deployed` is the module that this run will make
/// current.
fn number_of(
    digest: &str,
    stated: Option<u32>,
    plugin: Option<&Plugin>,
    deployed: Option<&WantedPlugin>,
) -> Option<u32> {
    let versions = plugin.map_or(&[][..], |plugin| &plugin.versions);
    let known = versions.iter().filter(|it| it.digest == digest).map(|it| it.version);
    let next = versions.last().map_or(1, |last| last.version + 1);
    let is_deployed = deployed.is_some_and(|it| it.digest.as_deref() == Some(digest));
    known.max_by_key(|number| Some(*number) == stated).or(is_deployed.then_some(next))
}
