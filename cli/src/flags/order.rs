//! Flags whose place on the command line matters.

use clap::ArgMatches;

/// The values of the flags `ids`, which all parse to `T`, in the order in which they were given.
pub(crate) fn in_order<'a, T: Clone + Send + Sync + 'static>(
    matches: &ArgMatches,
    ids: impl IntoIterator<Item = &'a str>,
) -> Vec<T> {
    let of_flag = |id| {
        let values = matches.get_many::<T>(id).into_iter().flatten().cloned();
        matches.indices_of(id).into_iter().flatten().zip(values)
    };
    let mut values: Vec<(usize, T)> = ids.into_iter().flat_map(of_flag).collect();
    values.sort_by_key(|&(index, _)| index);
    values.into_iter().map(|(_, value)| value).collect()
}

/// Implements clap's traits for a group that has `fn args() -> Vec<Arg>` and
/// `fn from_matches(&ArgMatches) -> Self`, since the derived ones forget the order of flags.
macro_rules! ordered_group {
    ($group:ty) => {
        impl clap::Args for $group {
            fn augment_args(command: clap::Command) -> clap::Command {
                command.args(Self::args())
            }

            fn augment_args_for_update(command: clap::Command) -> clap::Command {
                Self::augment_args(command)
            }
        }

        impl clap::FromArgMatches for $group {
            fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
                Ok(Self::from_matches(matches))
            }

            fn update_from_arg_matches(
                &mut self,
                matches: &clap::ArgMatches,
            ) -> Result<(), clap::Error> {
                *self = Self::from_matches(matches);
                Ok(())
            }
        }
    };
}
pub(crate) use ordered_group;
