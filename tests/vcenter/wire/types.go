// Package wire reads SOAP requests strictly and writes replies, both through govmomi's codec.
package wire

import (
	cns "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/types"
)

// The types below are those that govmomi v0.56 lacks, keeps private, or has in a shape that differs from the
// published schema. A Go type's name is its xsi:type.

// RegisterDisk has the id that came with 9.1.
type RegisterDisk struct {
	This types.ManagedObjectReference `xml:"_this"`
	Path string                       `xml:"path"`
	Name string                       `xml:"name,omitempty"`
	ID   *types.ID                    `xml:"id,omitempty" vim:"9.1.0.0"`
}

// QueryVirtualDiskInfo is a method of the internal API.
type QueryVirtualDiskInfo struct {
	This           types.ManagedObjectReference  `xml:"_this"`
	Name           string                        `xml:"name"`
	Datacenter     *types.ManagedObjectReference `xml:"datacenter,omitempty"`
	IncludeParents bool                          `xml:"includeParents"`
}

// ArrayOfVirtualDiskInfo is the result of QueryVirtualDiskInfo.
type ArrayOfVirtualDiskInfo struct {
	VirtualDiskInfo []VirtualDiskInfo `xml:"VirtualDiskInfo"`
}

// VirtualDiskInfo describes one file of a chain.
type VirtualDiskInfo struct {
	Name     string `xml:"unit>name"`
	DiskType string `xml:"diskType"`
	Parent   string `xml:"parent,omitempty"`
}

// CnsQueryVolume has the selection that govmomi leaves out.
type CnsQueryVolume struct {
	This      types.ManagedObjectReference `xml:"_this"`
	Filter    cns.BaseCnsQueryFilter       `xml:"filter,typeattr"`
	Selection *cns.CnsQuerySelection       `xml:"selection,omitempty"`
}

// CnsVolume can leave its metadata out, and gives its backing an xsi:type.
type CnsVolume struct {
	VolumeID                     cns.CnsVolumeId                 `xml:"volumeId"`
	DatastoreURL                 string                          `xml:"datastoreUrl,omitempty"`
	Name                         string                          `xml:"name,omitempty"`
	VolumeType                   string                          `xml:"volumeType,omitempty"`
	StoragePolicyID              string                          `xml:"storagePolicyId,omitempty"`
	Metadata                     *cns.CnsVolumeMetadata          `xml:"metadata,omitempty"`
	BackingObjectDetails         cns.BaseCnsBackingObjectDetails `xml:"backingObjectDetails,omitempty,typeattr"`
	ComplianceStatus             string                          `xml:"complianceStatus,omitempty"`
	DatastoreAccessibilityStatus string                          `xml:"datastoreAccessibilityStatus,omitempty"`
	HealthStatus                 string                          `xml:"healthStatus,omitempty"`
}

// CnsQueryResult is a page of CnsVolume.
type CnsQueryResult struct {
	Volumes []CnsVolume   `xml:"volumes,omitempty"`
	Cursor  cns.CnsCursor `xml:"cursor"`
}

// CnsAsyncQueryResult is CnsQueryResult as a task's result.
type CnsAsyncQueryResult struct {
	cns.CnsVolumeOperationResult
	QueryResult CnsQueryResult `xml:"queryResult"`
}

// CnsUnregisterVolumeResult is a pending row of the two-phase unregister,
// https://github.com/vmware/govmomi/pull/4027.
type CnsUnregisterVolumeResult struct {
	cns.CnsVolumeOperationResult
	BackingDiskPath string `xml:"backingDiskPath,omitempty"`
	DiskUUID        string `xml:"diskUUID,omitempty"`
}

// CnsAcknowledgeUnregister is the second phase.
type CnsAcknowledgeUnregister struct {
	This      types.ManagedObjectReference `xml:"_this"`
	VolumeIDs []cns.CnsVolumeId            `xml:"volumeIds"`
}

// CnsQueryPendingUnregisters lists the rows.
type CnsQueryPendingUnregisters struct {
	This types.ManagedObjectReference `xml:"_this"`
}
