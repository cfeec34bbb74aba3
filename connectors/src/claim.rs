//! Which pipeline a target table belongs to.

use rowtide_pipeline::{Class, Error, Owner, SpecColumn, TableSpec, TargetIdentity};
use rowtide_schemas::{Key, TableName};

/// What the table was when its owner first wrote to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Created,
    Empty,
    Adopted,
    /// An application made it, and it is to have the source's rows alone.
    Overwritten,
}

impl Origin {
    pub fn named(word: &str) -> Self {
        [Self::Created, Self::Empty, Self::Overwritten]
            .into_iter()
            .find(|origin| origin.word() == word)
            .unwrap_or(Self::Adopted)
    }

    /// Whether `--overwrite` changes a claim that has this origin.
    pub fn yields_to_overwrite(self) -> bool {
        matches!(self, Self::Empty | Self::Adopted)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Empty => "empty",
            Self::Adopted => "adopted",
            Self::Overwritten => "overwritten",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub pipeline: String,
    pub source_table: String,
    /// New whenever the table is, or changes hands. It begins with the id of its pipeline's state and a colon.
    pub instance: String,
    pub origin: Origin,
    pub is_grouped: bool,
}

impl Claim {
    /// What the claim on `table` is stored under. Sources that share a table through constant columns each have their own.
    pub fn id(table: &str, spec: &TableSpec) -> String {
        let constants = spec.constants.iter().flat_map(|(name, value)| [name.as_str(), value]);
        let parts: Vec<_> = std::iter::once(table).chain(constants).collect();
        Key::new(&parts).id()[..16].to_owned()
    }

    /// The id of the state that made the claim. Claims by the first release name none.
    fn state_id(&self) -> Option<&str> {
        self.instance.split_once(':').map(|(state, _)| state)
    }
}

/// A pipeline, as its claims name it. Two pipelines can share a name if each has its own state.
pub(crate) struct Claimant {
    pub pipeline: String,
    /// `None` until it has been looked up.
    pub state_id: Option<String>,
}

impl Claimant {
    pub fn claim(&self, spec: &TableSpec, origin: Origin) -> Claim {
        let state = self.state_id.as_ref().map(|id| format!("{id:.16}:")).unwrap_or_default();
        Claim {
            pipeline: self.pipeline.clone(),
            source_table: spec.name().to_string(),
            instance: format!("{state}{:015x}", fastrand::u64(..1 << 60)),
            origin,
            is_grouped: false,
        }
    }

    /// An old claim names no state, and is ours if our state knows the table's columns from `before`.
    pub fn has_made(&self, claim: &Claim, spec: &TableSpec, before: &[SpecColumn]) -> bool {
        let is_of_state = |own: &String| claim.state_id().map_or(!before.is_empty(), |theirs| theirs == own);
        self.state_id.as_ref().is_none_or(is_of_state) && self.other_owner(claim, spec).is_none()
    }

    /// Who made the claim, unless that was a pipeline of this name for the same source table.
    pub fn other_owner(&self, claim: &Claim, spec: &TableSpec) -> Option<Owner> {
        let is_other = claim.pipeline != self.pipeline || claim.source_table != spec.name().to_string();
        let source_table = TableName::parse(&claim.source_table).filter(|_| is_other)?;
        Some(Owner { pipeline: claim.pipeline.clone(), source_table })
    }

    /// Whether a pipeline of this name made the claim, but with another state.
    pub fn is_namesake_of(&self, claim: &Claim) -> bool {
        let states = claim.state_id().zip(self.state_id.as_deref());
        claim.pipeline == self.pipeline && states.is_some_and(|(theirs, own)| theirs != own)
    }

    /// Why it may not write into `table`, which has rows.
    pub fn not_ours(&self, table: &str, owner: Option<Claim>) -> Error {
        let share =
            if owner.is_some() { "If several sources are to share it, give each a `constant` column. " } else { "" };
        let whose = match owner {
            Some(owner) if owner.pipeline == self.pipeline && owner.state_id() != self.state_id.as_deref() => {
                format!(
                    "that a pipeline which is also called {:?}, but has another --state, wrote from {}",
                    owner.pipeline, owner.source_table
                )
            }
            Some(owner) => format!("that the pipeline {:?} wrote from {}", owner.pipeline, owner.source_table),
            None => "that this pipeline did not write".into(),
        };
        Error::needs_person(
            format!("the target table {table:?} has rows {whose}"),
            format!(
                "{share}To write into it anyway, run again with --adopt, or with --overwrite to remove the rows that the \
                 source lacks; else empty it, or name another `target`"
            ),
        )
    }
}

/// Why a pipeline may not be removed from a target.
pub(crate) fn shared_with_namesake() -> Error {
    Error::new(Class::Refused, "a pipeline of the same name, but with another --state, writes to this target")
        .next("Give that pipeline's --state, or leave its tables be")
}

/// A claim is no longer the one under which the table was opened.
pub(crate) fn taken_over() -> Error {
    Error::new(Class::Changed, "the target table was replaced, or taken over by another pipeline")
}

/// Of a table on which this pipeline has `claim`, if any.
pub(crate) fn identity(claim: Option<Claim>, definition: String) -> TargetIdentity {
    let adopted = claim.as_ref().is_none_or(|claim| claim.origin == Origin::Adopted);
    TargetIdentity { id: claim.map(|claim| claim.instance).unwrap_or_default(), definition, adopted }
}

/// Why a process that is not the table's owner may not write to it.
pub(crate) fn not_set_up() -> Error {
    Error::needs_person("this pipeline has not set the target table up", "Run `rowtide sync` first")
}
