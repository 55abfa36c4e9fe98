//! Rules for volumes and their mounts.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    downward,
    field::{Check, Field, Flaw, is_among},
    formats::{DNS_LABEL, PATH, PULL_POLICIES, RELATIVE_PATH},
};

/// The kind of each volume, by its name.
pub type Volumes<'a> = BTreeMap<&'a str, &'a str>;

pub fn check(spec: Field<'_>) -> Result<Volumes<'_>, Flaw<'_>> {
    let mut volumes = Volumes::new();
    for volume in spec.get("volumes").items() {
        let name = volume.get("name").required()?;
        name.fits(&DNS_LABEL)?;
        let mut sources = volume.entries().filter(|(key, _)| *key != "name");
        let only = sources.next();
        volume.demand(sources.next().is_none(), "must have only one source")?;
        if let Some((kind, fields)) = only {
            source(kind, fields)?;
        }
        let kind = only.map_or("emptyDir", |(kind, _)| kind);
        name.demand(volumes.insert(name.text(), kind).is_none(), "is used twice")?;
    }
    Ok(volumes)
}

fn required_fields(kind: &str) -> &'static str {
    match kind {
        "awsElasticBlockStore" | "cinder" | "portworxVolume" => "volumeID",
        "azureDisk" => "diskName diskURI",
        "azureFile" => "secretName shareName",
        "cephfs" => "monitors",
        "configMap" => "name",
        "csi" | "flexVolume" => "driver",
        "ephemeral" => "volumeClaimTemplate",
        "gcePersistentDisk" => "pdName",
        "gitRepo" => "repository",
        "glusterfs" => "endpoints path",
        "hostPath" => "path",
        "iscsi" => "targetPortal iqn",
        "nfs" => "server path",
        "persistentVolumeClaim" => "claimName",
        "photonPersistentDisk" => "pdID",
        "quobyte" => "registry volume",
        "rbd" => "monitors image",
        "scaleIO" => "gateway system volumeName",
        "secret" => "secretName",
        "storageos" => "volumeName",
        "vsphereVolume" => "volumePath",
        _ => "",
    }
}

fn source<'a>(kind: &str, source: Field<'a>) -> Check<'a> {
    for key in required_fields(kind).split_terminator(' ') {
        source.get(key).required()?;
    }
    // These mean the same in each kind that has them.
    file_mode(source.get("defaultMode"))?;
    source.get("partition").within(0..=255)?;
    source.get("lun").within(0..=255)?;
    let path = source.get("path");
    match kind {
        "hostPath" => {
            path.fits(&PATH)?;
            let kinds =
                "Directory, DirectoryOrCreate, File, FileOrCreate, Socket, CharDevice, BlockDevice";
            source.get("type").filled().one_of(kinds)
        }
        "emptyDir" => super::resources::not_negative(source.get("sizeLimit")),
        "nfs" => path.demand(path.text().starts_with('/'), "must be an absolute path"),
        "gitRepo" => source.get("directory").fits(&RELATIVE_PATH),
        "image" => source.get("pullPolicy").filled().one_of(PULL_POLICIES),
        "fc" => either(source, "targetWWNs", "wwids"),
        "flocker" => either(source, "datasetName", "datasetUUID"),
        "downwardAPI" => source.get("items").items().try_for_each(downward_file),
        "projected" => {
            let mut paths = BTreeSet::new();
            for projection in source.get("sources").items() {
                for file in projection.get("downwardAPI.items").items() {
                    downward_file(file)?;
                    file.get("path").unique(&mut paths)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn either<'a>(source: Field<'a>, one: &'a str, other: &'a str) -> Check<'a> {
    let has = |key| source.get(key).filled().is_set();
    source.demand(
        has(one) != has(other),
        &format!("must have either {one} or {other}"),
    )
}

fn file_mode(mode: Field) -> Check {
    let what = "must be from 0 to 0777, which is 511 without the leading 0";
    mode.demand((0..=0o777).contains(&mode.number()), what)
}

fn downward_file(file: Field) -> Check {
    let path = file.get("path").required()?;
    path.fits(&RELATIVE_PATH)?;
    path.demand(!path.text().starts_with(".."), "must not start with '..'")?;
    file_mode(file.get("mode"))?;
    match file.choice("fieldRef, resourceFieldRef")? {
        ("fieldRef", selector) => downward::field(selector, downward::FOR_FILES),
        (_, selector) => {
            selector.get("containerName").required()?;
            downward::resource(selector)
        }
    }
}

pub fn mounts<'a>(container: Field<'a>, volumes: &Volumes) -> Check<'a> {
    let mut paths = BTreeSet::new();
    for mount in container.get("volumeMounts").items() {
        let name = mount.get("name").required()?;
        name.demand(
            volumes.contains_key(name.text()),
            "names no volume of the pod",
        )?;
        mount.get("mountPath").required()?.unique(&mut paths)?;
        let [path, expression] = ["subPath", "subPathExpr"].map(|key| mount.get(key).filled());
        path.fits(&RELATIVE_PATH)?;
        expression.fits(&RELATIVE_PATH)?;
        expression.demand(
            !(path.is_set() && expression.is_set()),
            "cannot be used with subPath",
        )?;

        let propagation = mount.get("mountPropagation");
        propagation.one_of("None, HostToContainer, Bidirectional")?;
        if !container.get("securityContext.privileged").is_true() {
            propagation.demand(
                propagation.text() != "Bidirectional",
                "can go both ways only in a privileged container",
            )?;
        }
        let recursive = mount.get("recursiveReadOnly");
        recursive.one_of("Disabled, IfPossible, Enabled")?;
        let possible = mount.get("readOnly").is_true() && matches!(propagation.text(), "" | "None");
        if !possible && recursive.text() != "Disabled" {
            recursive.forbidden("needs readOnly, and no mountPropagation")?;
        }
    }
    for device in container.get("volumeDevices").items() {
        let name = device.get("name").required()?;
        let kind = volumes.get(name.text()).unwrap_or(&"");
        name.demand(
            is_among(kind, "persistentVolumeClaim, ephemeral"),
            "must name a volume that is a claim",
        )?;
        device.get("devicePath").required()?.unique(&mut paths)?;
    }
    Ok(())
}
