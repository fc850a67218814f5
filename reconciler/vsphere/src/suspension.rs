//! The mark on a datastore that stops the CSI driver from making volumes there.

use crate::client::Client;
use crate::error::{Error, Result};
use crate::ids::MoRef;
use crate::soap::{Element, Request, Xml};

/// The driver looks for this value in every custom attribute, whatever its name.
const SUSPENDED: &str = "cns.vmware.com/datastoreSuspended";

/// The definition of a custom attribute that a datastore can have.
struct Field {
    key: i32,
    name: String,
}

impl Client {
    /// The names of the custom attributes that suspend provisioning on a datastore, in order.
    pub async fn suspension_marks(&self, datastore_url: &str) -> Result<Vec<String>> {
        let marks = self.marks(datastore_url).await?;
        let keys: Vec<_> = marks.into_iter().flat_map(|(_, keys)| keys).collect();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let fields = self.fields().await?;
        let name = |key: i32| {
            let field = fields.iter().find(|field| field.key == key);
            field.map_or_else(|| key.to_string(), |field| field.name.clone())
        };
        let mut names: Vec<_> = keys.into_iter().map(name).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Sets or clears the mark in that attribute alone, in every datacenter that has the datastore. It writes only
    /// what differs, and defines the attribute when it is first set.
    pub async fn set_suspension_mark(
        &self,
        datastore_url: &str,
        field: &str,
        is_set: bool,
    ) -> Result<()> {
        let lookup = async {
            let marks = self.marks(datastore_url).await?;
            Ok((marks, self.fields().await?, self.field_manager().await?))
        };
        let (marks, fields, manager) = lookup.await.map_err(Error::before_write)?;
        let key = match fields.iter().find(|defined| defined.name == field) {
            Some(defined) => defined.key,
            None if is_set => self.define_field(&manager, field).await?,
            None => return Ok(()),
        };
        for (datastore, keys) in marks {
            if keys.contains(&key) != is_set {
                let arguments = Xml::new()
                    .reference("entity", &datastore)
                    .text("key", key)
                    .text("value", if is_set { SUSPENDED } else { "" });
                let request = Request::write("SetField", &manager, arguments);
                self.call(request).await?;
            }
        }
        Ok(())
    }

    async fn define_field(&self, manager: &MoRef, name: &str) -> Result<i32> {
        let arguments = Xml::new().text("name", name).text("moType", "Datastore");
        let request = Request::write("AddCustomFieldDef", manager, arguments);
        match self.call(request).await {
            Ok(reply) => reply.element().require("returnval")?.required("key"),
            Err(error) if error.fault().is_some_and(|it| it.name == "DuplicateName") => {
                let rival = self.fields().await?.into_iter().find(|it| it.name == name);
                rival.map(|field| field.key).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Each datacenter's object for the datastore, with the keys of the attributes that hold the mark.
    async fn marks(&self, url: &str) -> Result<Vec<(MoRef, Vec<i32>)>> {
        let mounts = self.mounts_of(&self.datastore_at(url).await?).await?;
        let mounts: Vec<_> = mounts.into_iter().map(|mount| mount.moref).collect();
        let wanted: &[(_, &[_])] = &[("Datastore", &["name", "customValue"])];
        let objects = self.connection.retrieve(&mounts, wanted, &[]).await?;
        let read = |mount: MoRef| {
            let gone = || Error::unusable(format!("datastore {url:?} has just been unmounted"));
            let values = objects.get(&mount)?.ok_or_else(gone)?.items("customValue");
            let marks = values.filter(|value| value.text_of("value") == Some(SUSPENDED));
            let keys: Result<_> = marks.map(|mark| mark.required("key")).collect();
            Ok((mount, keys?))
        };
        mounts.into_iter().map(read).collect()
    }

    async fn fields(&self) -> Result<Vec<Field>> {
        let manager = self.field_manager().await?;
        let wanted: &[(_, &[_])] = &[("CustomFieldsManager", &["field"])];
        let roots = std::slice::from_ref(&manager);
        let objects = self.connection.retrieve(roots, wanted, &[]).await?;
        let found = objects.get(&manager)?.into_iter();
        let read = |field: Element<'_>| {
            Ok(Field {
                key: field.required("key")?,
                name: field.required("name")?,
            })
        };
        found
            .flat_map(|manager| manager.items("field"))
            .filter(|it| (it.text_of("managedObjectType")).is_none_or(|kind| kind == "Datastore"))
            .map(read)
            .collect()
    }

    async fn field_manager(&self) -> Result<MoRef> {
        let manager = self.session().await?.managers.custom_fields.clone();
        manager.ok_or_else(|| Error::unusable("it offers no custom attributes"))
    }
}
