package service

import (
	"maps"
	"slices"

	cns "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

func readMetadata(sent cns.CnsVolumeMetadata) (model.Metadata, error) {
	var metadata model.Metadata
	if err := readCluster(sent.ContainerCluster).Validate(); err != nil {
		return metadata, err
	}
	if len(sent.ContainerClusterArray) == 0 {
		return metadata, model.Invalid("containerClusterArray", "metadata needs containerCluster and containerClusterArray")
	}
	for _, cluster := range sent.ContainerClusterArray {
		metadata.Clusters = append(metadata.Clusters, readCluster(cluster))
	}
	for _, item := range sent.EntityMetadata {
		entity, isKubernetes := item.(*cns.CnsKubernetesEntityMetadata)
		if !isKubernetes {
			return metadata, model.Invalid("entityMetadata", "an entity must be a CnsKubernetesEntityMetadata")
		}
		metadata.Entities = append(metadata.Entities, readEntity(entity))
	}
	return metadata, nil
}

func readCluster(sent cns.CnsContainerCluster) model.Cluster {
	return model.Cluster{
		ClusterID: sent.ClusterId, ClusterType: sent.ClusterType, VSphereUser: sent.VSphereUser,
		Flavor: sent.ClusterFlavor, Distribution: sent.ClusterDistribution, Delete: sent.Delete,
	}
}

func readEntity(sent *cns.CnsKubernetesEntityMetadata) model.Entity {
	entity := model.Entity{
		EntityKey: model.EntityKey{Type: sent.EntityType, Name: sent.EntityName, Namespace: sent.Namespace, ClusterID: sent.ClusterID},
		Labels:    readLabels(sent.Labels), Delete: sent.Delete,
	}
	for _, to := range sent.ReferredEntity {
		entity.Refers = append(entity.Refers,
			model.EntityKey{Type: to.EntityType, Name: to.EntityName, Namespace: to.Namespace, ClusterID: to.ClusterID})
	}
	return entity
}

func readLabels(sent []types.KeyValue) map[string]string {
	labels := make(map[string]string, len(sent))
	for _, label := range sent {
		labels[label.Key] = label.Value
	}
	return labels
}

func writeMetadata(stored model.Metadata) *cns.CnsVolumeMetadata {
	metadata := &cns.CnsVolumeMetadata{}
	for _, cluster := range stored.Clusters {
		metadata.ContainerClusterArray = append(metadata.ContainerClusterArray, cns.CnsContainerCluster{
			ClusterType: cluster.ClusterType, ClusterId: cluster.ClusterID, VSphereUser: cluster.VSphereUser,
			ClusterFlavor: cluster.Flavor, ClusterDistribution: cluster.Distribution,
		})
		metadata.ContainerCluster = metadata.ContainerClusterArray[0]
	}
	for _, entity := range stored.Entities {
		metadata.EntityMetadata = append(metadata.EntityMetadata, writeEntity(entity))
	}
	return metadata
}

func writeEntity(stored model.Entity) *cns.CnsKubernetesEntityMetadata {
	entity := &cns.CnsKubernetesEntityMetadata{EntityType: stored.Type, Namespace: stored.Namespace}
	entity.EntityName, entity.ClusterID = stored.Name, stored.ClusterID
	// CNS promises no order, so this one is unlikely to be the client's own.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(stored.Labels))) {
		entity.Labels = append(entity.Labels, types.KeyValue{Key: key, Value: stored.Labels[key]})
	}
	for _, to := range stored.Refers {
		entity.ReferredEntity = append(entity.ReferredEntity, cns.CnsKubernetesEntityReference{
			EntityType: to.Type, EntityName: to.Name, Namespace: to.Namespace, ClusterID: to.ClusterID,
		})
	}
	return entity
}
