//! Kafka as a target: a topic for each table.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{
    Access, ConstraintsAndDefaults, Error, Finding, Misfit, Result, Sink, SinkTable, SpecColumn, TableSpec,
    TargetIdentity, TargetPlan,
};
use rowtide_schemas::{Key, Positions, TableName};
use tokio::sync::OnceCell;

use super::cluster::Cluster;
use super::continuity::announced;
use super::history::{Announcement, shape_of};
use super::producer::Producers;
use super::review;
use super::shapes::Shapes;
use super::topic::Topic;
use crate::append_only::{self, Claim, Sent, has_gone_back};
use crate::sql::{Execution, Pool, create_missing, run_removal};
use crate::{Address, Options};

pub(crate) struct KafkaSink {
    cluster: Arc<Cluster>,
    producers: Arc<Producers>,
    /// To the state's server.
    state: Pool,
    options: Options,
    shapes: Arc<Shapes>,
    /// Set once the state has its tables.
    prepared: OnceCell<()>,
    /// The instances of the claims that this process has announced.
    announced: Mutex<HashSet<String>>,
}

/// A topic, and whose it is.
struct TopicStatus {
    name: String,
    cluster_id: String,
    sent: Sent,
    /// Empty if there is no such topic.
    ends: Positions,
    ownership: Ownership,
}

enum Ownership {
    /// This pipeline's, and still the topic that was claimed.
    Own(Claim),
    /// Absent or empty, or this pipeline's but without some of its messages. It is filled anew.
    Free,
    /// It has messages that this pipeline's state does not know of.
    Unknown,
    /// Another claim was announced for it last. If that happened `under_this_process`, the other producer is
    /// running too, and the two would take the topic from each other for ever.
    Taken { under_this_process: bool },
}

fn keyed_name(spec: &TableSpec) -> String {
    let masks = spec.key_columns().filter_map(|column| column.sql.clone());
    format!("{} {}", spec.name(), &Key::new(&spec.key_names().into_iter().chain(masks).collect::<Vec<_>>()).id()[..8])
}

impl KafkaSink {
    pub fn new(address: &Address, state: Pool, options: &Options) -> Result<Self> {
        let cluster = Cluster::new(address)?;
        let producers = Arc::new(Producers::new(cluster.clone(), &options.pipeline));
        Ok(Self {
            shapes: Arc::new(Shapes::new(cluster.clone())),
            cluster,
            producers,
            state,
            options: options.clone(),
            announced: Mutex::default(),
            prepared: OnceCell::new(),
        })
    }

    async fn status(&self, spec: &TableSpec) -> Result<TopicStatus> {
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
        let name = self.cluster.settings.topic(&spec.dotted_target());
        if name == self.cluster.settings.shapes_topic() {
            return Err(Error::needs_person(format!("the topic {name} is rowtide's own"), "Choose another `target`"));
        }
        let cluster_id = self.cluster.id().await?;
        let sent = Sent::new(self.state.clone(), "topic", &cluster_id, &name);
        let (ends, ownership) = self.ownership(spec, &name, &sent).await?;
        Ok(TopicStatus { name, cluster_id, sent, ends, ownership })
    }

    async fn ownership(&self, spec: &TableSpec, topic: &str, sent: &Sent) -> Result<(Positions, Ownership)> {
        // The state before the topic, as another process of this pipeline may send a batch meanwhile.
        let claim = sent.claim().await?.filter(|claim| claim.pipeline == self.options.pipeline);
        let (known, has_sent) = match claim {
            Some(_) => {
                let has_sent = sent.page(None, 1).await?.iter().any(|(_, entry)| entry.confirmed);
                (sent.ends(&mut self.state.session().await?).await?, has_sent)
            }
            None => Default::default(),
        };
        let ends = self.cluster.written_ends(topic).await?;
        let has_messages = ends.values().any(|end| *end > 0);
        let announced = self.shapes.if_readable().await?.and_then(|histories| announced(&histories, topic));
        // A claim without a shape is yet to be announced.
        let is_own = |announced: &String| {
            claim.as_ref().is_some_and(|claim| claim.instance == *announced || claim.shape.is_empty())
        };
        let ownership = match claim.as_ref().filter(|claim| claim.source_table == keyed_name(spec)) {
            _ if ends.is_empty() => Ownership::Free,
            None if has_messages => Ownership::Unknown,
            claim if announced.is_some_and(|announced| !is_own(&announced)) => Ownership::Taken {
                under_this_process: claim.is_some_and(|claim| self.announced.lock().contains(&claim.instance)),
            },
            None => Ownership::Free,
            Some(_) if has_gone_back(&known, &ends) || has_sent && !has_messages => Ownership::Free,
            Some(claim) => Ownership::Own(claim.clone()),
        };
        Ok((ends, ownership))
    }

    fn refusal(&self, spec: &TableSpec, status: &TopicStatus) -> Option<Error> {
        let name = &status.name;
        match status.ownership {
            Ownership::Free if status.ends.is_empty() && !self.options.ddl => Some(Error::needs_person(
                format!("the topic {name} does not exist, and DDL is switched off"),
                "Create the topics that `rowtide schema` names",
            )),
            Ownership::Unknown if !spec.rules.adopt => Some(Error::needs_person(
                format!("the topic {name} has messages that this pipeline's state does not know of"),
                "Check --state and --name. To write to it anyway, run again with --adopt",
            )),
            Ownership::Taken { under_this_process } if under_this_process || !spec.rules.adopt => {
                Some(Error::needs_person(
                    format!("the topic {name} belongs to another producer, which has a state of its own"),
                    "Give each source its own prefix. To take the topic over, stop the other, and run again with --adopt",
                ))
            }
            _ => None,
        }
    }

    async fn create_state(&self) -> Result<()> {
        let session = &mut self.state.session().await?;
        create_missing(session, &append_only::definitions(session.dialect()), self.options.ddl).await.map(drop)
    }

    async fn create_shapes_topic(&self) -> Result<()> {
        let topic = self.cluster.settings.shapes_topic();
        match self.cluster.partitions(&topic).await?.len() {
            0 if self.options.ddl => self.cluster.create(&topic, 1, &self.cluster.settings.shapes_config()).await,
            1 => Ok(()),
            _ => Err(Error::usage(
                format!("the topic {topic} must exist, with one partition"),
                "Create the topics that `rowtide schema` names",
            )),
        }
    }

    /// Makes the topic this pipeline's, and publishes the table's shape.
    async fn own(&self, spec: &TableSpec, status: &TopicStatus) -> Result<Claim> {
        self.refusal(spec, status).map_or(Ok(()), Err)?;
        self.prepared.get_or_try_init(|| self.create_state()).await?;
        self.create_shapes_topic().await?;
        let settings = &self.cluster.settings;
        let claim = match &status.ownership {
            Ownership::Own(claim) => claim.clone(),
            ownership => {
                let claim = Claim {
                    pipeline: self.options.pipeline.clone(),
                    source_table: keyed_name(spec),
                    instance: format!("{:032x}", fastrand::u128(..)),
                    adopted: !matches!(ownership, Ownership::Free) && status.ends.values().any(|end| *end > 0),
                    shape: String::new(),
                };
                // Partition 0 is always stored, so that no ends at all can only mean an older rowtide.
                let ends = [(0, 0)].into_iter().chain(status.ends.clone()).collect();
                status.sent.take(&status.name, &claim, &ends).await?;
                claim
            }
        };
        if status.ends.is_empty() {
            self.cluster.create(&status.name, settings.partitions, &settings.topic_config).await?;
        }
        let announcement = Announcement::new(spec, &status.name, &claim.instance);
        self.producers.publish(&settings.shapes_topic(), announcement.message()).await?;
        self.announced.lock().insert(claim.instance.clone());
        status.sent.note_shape(announcement.shape.fingerprint).await.map(|()| claim)
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn describe(&self) -> Result<(String, Vec<Finding>)> {
        Ok((format!("Kafka (cluster {})", self.cluster.id().await?), review::shapes_topic(&self.cluster).await?))
    }

    /// Kafka refuses two topics that differ only in dots and underscores.
    async fn name_for(&self, table: &TableSpec) -> Result<String> {
        Ok(self.cluster.settings.topic(&table.dotted_target().replace('.', "_")))
    }

    async fn plan(&self, table: &TableSpec, _: &[SpecColumn]) -> Result<TargetPlan> {
        let status = self.status(table).await?;
        let topic = format!("-- The topic {}, compacted, with any number of partitions", status.name);
        let mut findings: Vec<_> = self.refusal(table, &status).into_iter().map(Finding::from).collect();
        findings.extend(review::table_topic(&self.cluster, &status.name).await?);
        if let Err(fault) = Announcement::new(table, &status.name, "").reprinted() {
            let cause = format!("rowtide's consumers will refuse its shape: {fault}");
            findings.push(Finding::warning(cause, "Cast the column with `sql`, or leave it out"));
        }
        Ok(TargetPlan {
            statements: status.ends.is_empty().then_some(topic).into_iter().collect(),
            indexes: Vec::new(),
            findings,
        })
    }

    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>> {
        let (status, shape) = (self.status(&table).await?, shape_of(&table));
        let owns = matches!(access, Access::Own { .. });
        let claim = match &status.ownership {
            _ if owns => Some(self.own(&table, &status).await?),
            Ownership::Own(claim) if claim.shape == format!("{:016x}", shape.fingerprint) => Some(claim.clone()),
            Ownership::Taken { .. } => self.refusal(&table, &status).map_or(Ok(None), Err)?,
            _ => None,
        };
        let claim = claim.ok_or_else(|| {
            Error::needs_person(
                "this pipeline has not sent the table as it is now",
                "Run `rowtide sync` first, and check --state",
            )
        })?;
        let limit = self.cluster.message_limit(&status.name).await?;
        let topic = Topic {
            identity: TargetIdentity { id: claim.instance, definition: limit.to_string(), adopted: claim.adopted },
            cluster: self.cluster.clone(),
            cluster_id: status.cluster_id,
            shapes: self.shapes.clone(),
            producers: self.producers.clone(),
            name: status.name,
            sent: status.sent,
            shape,
            limit,
            seen_ends: Mutex::default(),
        };
        if !matches!(access, Access::Read) {
            topic.align().await?;
        }
        Ok(Arc::new(topic))
    }

    /// A schema is a part of the topic's name, so no table is without its own.
    async fn own_schema(&self) -> Result<Option<String>> {
        Ok(Some(String::new()))
    }

    async fn exposed_columns(&self, table: &TableSpec, once_clear: &[String]) -> Result<Vec<String>> {
        let has_messages = !once_clear.is_empty() && self.status(table).await?.ends.values().any(|end| *end > 0);
        Ok(if has_messages { once_clear.to_vec() } else { Vec::new() })
    }

    async fn purge(&self, table: &TableSpec, _: &[String], _: bool) -> Result<Vec<String>> {
        Err(Error::needs_person(
            "a message cannot be changed, and compaction may keep an old one for long",
            format!(
                "Let the consumers catch up, delete the topic {}, and sync again, which fills a new one. Then run this \
                 command with each consumer's target as --target",
                self.status(table).await?.name
            ),
        ))
    }

    /// The topic stays.
    async fn remove_table(&self, table: &TableName, really: bool) -> Result<Vec<String>> {
        let session = &mut self.state.session().await?;
        let statements = append_only::removal_of(session, &self.options.pipeline, table).await?;
        run_removal(session, statements, Execution::run_if(really)).await
    }

    /// The topics stay.
    async fn remove(&self, really: bool) -> Result<Vec<String>> {
        let session = &mut self.state.session().await?;
        let statements = append_only::removal(session, &self.options.pipeline, self.options.ddl).await?;
        run_removal(session, statements, Execution::run_if(really)).await
    }

    async fn setup(&self) -> Result<Vec<String>> {
        Ok(vec![format!("-- The topic {}, compacted, with one partition", self.cluster.settings.shapes_topic())])
    }

    async fn grants(&self) -> Result<Vec<String>> {
        let prefix = &self.cluster.settings.prefix;
        Ok(vec![format!(
            "-- Read, Write, Describe and DescribeConfigs on the topics, and Write and Describe on the transactional \
             ids, that start with {prefix}."
        )])
    }

    async fn seal(&self, sealed: bool) -> Result<()> {
        Sent::seal(&mut self.state.session().await?, &self.options.pipeline, sealed).await
    }

    async fn cutover(&self, _: &[(Arc<TableSpec>, ConstraintsAndDefaults)]) -> Result<Vec<String>> {
        Ok(vec!["-- Nothing in Kafka. Run `rowtide sync --once` for each consumer.".into()])
    }
}
