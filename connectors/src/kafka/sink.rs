//! Kafka as a target: a topic for each table.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{
    Access, Error, Finding, Misfit, Pressure, Result, Sink, SinkTable, SpecColumn, TableSpec, TargetIdentity,
    TargetPlan, Trimmings,
};
use rowtide_schemas::Key;
use tokio::sync::OnceCell;

use super::cluster::Cluster;
use super::history::{Announcement, shape_of};
use super::producer::Producers;
use super::sent::{self, Claim, Sent};
use super::topic::Topic;
use crate::sql::{Pool, carry_out, create_missing, removal, seal};
use crate::{Address, Options};

pub(crate) struct KafkaSink {
    cluster: Arc<Cluster>,
    producers: Arc<Producers>,
    /// To the state's server.
    state: Pool,
    options: Options,
    cluster_id: OnceCell<String>,
    prepared: OnceCell<()>,
}

/// A topic, and whose it is.
struct Survey {
    name: String,
    sent: Sent,
    exists: bool,
    has_messages: bool,
    /// If it is this pipeline's, and still the topic that was claimed.
    claim: Option<Claim>,
}

fn keyed_name(spec: &TableSpec) -> String {
    format!("{} {}", spec.name(), &Key::new(&spec.key_names()).id()[..8])
}

impl KafkaSink {
    pub fn new(address: &Address, state: Pool, options: &Options) -> Result<Self> {
        let cluster = Cluster::new(address)?;
        let producers = Arc::new(Producers::new(cluster.clone(), &options.pipeline));
        Ok(Self {
            cluster,
            producers,
            state,
            options: options.clone(),
            cluster_id: OnceCell::new(),
            prepared: OnceCell::new(),
        })
    }

    async fn survey(&self, spec: &TableSpec) -> Result<Survey> {
        let is_for_targets = |column: &SpecColumn| column.target_type.is_some() || column.misfit != Misfit::Park;
        if !spec.constants.is_empty() || spec.rules.mark_deleted || spec.columns.iter().any(is_for_targets) {
            return Err(Error::needs_person(
                "`type`, `misfit`, `constant` and `mark_deleted` say how a database keeps rows, \
                 and this target is Kafka",
                "Move them to the consumer's configuration",
            ));
        }
        if spec.version_column.is_some() {
            return Err(Error::needs_person("messages carry versions of their own", "Remove `version_column`"));
        }
        let name = self.cluster.settings.topic(&spec.target);
        if name == self.cluster.settings.shapes_topic() {
            return Err(Error::needs_person(format!("the topic {name} is rowtide's own"), "Choose another `target`"));
        }
        let sent = Sent::new(self.state.clone(), self.cluster_id.get_or_try_init(|| self.cluster.id()).await?, &name);
        let extents = self.cluster.extents(&name).await?;
        let (exists, has_messages) = (!extents.is_empty(), extents.values().any(|extent| extent.end > 0));
        let mut claim = sent
            .claim()
            .await?
            .filter(|claim| claim.pipeline == self.options.pipeline && claim.source_table == keyed_name(spec));
        if claim.is_some()
            && !has_messages
            && (!exists || sent.page(None, 1).await?.iter().any(|(_, entry)| entry.confirmed))
        {
            claim = None;
        }
        Ok(Survey { name, sent, exists, has_messages, claim })
    }

    fn refusal(&self, spec: &TableSpec, survey: &Survey) -> Option<Error> {
        let name = &survey.name;
        if !survey.exists && !self.options.ddl {
            return Some(Error::needs_person(
                format!("the topic {name} does not exist, and DDL is switched off"),
                "Create the topics that `rowtide schema` names",
            ));
        }
        (survey.claim.is_none() && survey.has_messages && !spec.rules.adopt).then(|| {
            Error::needs_person(
                format!("the topic {name} has messages that this pipeline's state does not know of"),
                "Check --state and --name. To write to it anyway, run again with --adopt",
            )
        })
    }

    async fn prepare(&self) -> Result<()> {
        let session = &mut self.state.session().await?;
        create_missing(session, &sent::definitions(session.dialect()), self.options.ddl).await?;
        let topic = self.cluster.settings.shapes_topic();
        match self.cluster.partitions(&topic).await?.len() {
            0 if self.options.ddl => self.cluster.create(&topic, 1, &[]).await,
            1 => Ok(()),
            _ => Err(Error::usage(
                format!("the topic {topic} must exist, with one partition"),
                "Create the topics that `rowtide schema` names",
            )),
        }
    }

    /// Makes the topic this pipeline's, and publishes the table's shape.
    async fn own(&self, spec: &TableSpec, survey: &mut Survey) -> Result<()> {
        self.refusal(spec, survey).map_or(Ok(()), Err)?;
        self.prepared.get_or_try_init(|| self.prepare()).await?;
        let settings = &self.cluster.settings;
        if survey.claim.is_none() {
            let claim = Claim {
                pipeline: self.options.pipeline.clone(),
                source_table: keyed_name(spec),
                instance: format!("{:032x}", fastrand::u128(..)),
                adopted: survey.has_messages,
                shape: String::new(),
            };
            survey.sent.take(&survey.name, &claim).await?;
            survey.claim = Some(claim);
        }
        if !survey.exists {
            self.cluster.create(&survey.name, settings.partitions, &settings.topic_config).await?;
        }
        let announcement =
            Announcement::new(spec, &survey.name, survey.claim.as_ref().map_or("", |claim| &claim.instance));
        self.producers.publish(&settings.shapes_topic(), announcement.message()).await?;
        survey.sent.note_shape(announcement.shape.fingerprint).await
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn describe(&self) -> Result<(String, Vec<Finding>)> {
        Ok((format!("Kafka (cluster {})", self.cluster.id().await?), Vec::new()))
    }

    /// Kafka refuses two topics that differ only in dots and underscores.
    async fn name_for(&self, table: &TableSpec) -> Result<String> {
        Ok(self.cluster.settings.topic(&table.target.replace('.', "_")))
    }

    async fn plan(&self, table: &TableSpec, _: &[SpecColumn]) -> Result<TargetPlan> {
        let survey = self.survey(table).await?;
        let topic = format!("-- The topic {}, compacted, with any number of partitions", survey.name);
        let findings = self.refusal(table, &survey).into_iter().map(Finding::from).collect();
        Ok(TargetPlan {
            statements: (!survey.exists).then_some(topic).into_iter().collect(),
            indexes: Vec::new(),
            findings,
        })
    }

    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>> {
        let (mut survey, shape) = (self.survey(&table).await?, shape_of(&table));
        let owns = matches!(access, Access::Own { .. });
        if owns {
            self.own(&table, &mut survey).await?;
        }
        let claim = survey.claim.filter(|claim| owns || claim.shape == format!("{:016x}", shape.fingerprint));
        let claim = claim.ok_or_else(|| {
            Error::needs_person(
                "this pipeline has not sent the table as it is now",
                "Run `rowtide sync` first, and check --state",
            )
        })?;
        let limit = self.cluster.message_limit(&survey.name).await?;
        Ok(Arc::new(Topic {
            identity: TargetIdentity { id: claim.instance, definition: limit.to_string(), adopted: claim.adopted },
            cluster: self.cluster.clone(),
            producers: self.producers.clone(),
            name: survey.name,
            sent: survey.sent,
            shape,
            limit,
        }))
    }

    /// Kafka slows its clients down by itself.
    async fn pressure(&self) -> Result<Pressure> {
        Ok(Pressure::default())
    }

    /// The topics stay.
    async fn remove(&self, really: bool) -> Result<Vec<String>> {
        let session = &mut self.state.session().await?;
        let own = format!(
            "topic_id IN (SELECT id FROM _rowtide_topics WHERE pipeline = {})",
            session.dialect().text(&self.options.pipeline)
        );
        let entries = ["_rowtide_sent", "_rowtide_sending"].map(|table| (table, own.clone()));
        let statements =
            removal(session, &self.options.pipeline, "_rowtide_topics", &entries, self.options.ddl).await?;
        carry_out(session, statements, really).await
    }

    async fn setup(&self) -> Result<Vec<String>> {
        Ok(vec![format!("-- The topic {}, compacted, with one partition", self.cluster.settings.shapes_topic())])
    }

    async fn grants(&self) -> Result<Vec<String>> {
        let prefix = &self.cluster.settings.prefix;
        Ok(vec![format!(
            "-- Write, Describe and DescribeConfigs on the topics, and Write and Describe on the transactional ids, \
             that start with {prefix}."
        )])
    }

    async fn seal(&self, sealed: bool) -> Result<()> {
        seal(&mut self.state.session().await?, "_rowtide_topics", &self.options.pipeline, sealed).await
    }

    async fn cutover(&self, _: &[(Arc<TableSpec>, Trimmings)]) -> Result<Vec<String>> {
        Ok(vec!["-- Nothing in Kafka. Run `rowtide sync --once` for each consumer.".into()])
    }
}
