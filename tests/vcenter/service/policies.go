package service

import (
	pbm "github.com/vmware/govmomi/pbm/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

// This file is the little of the policy service that the CSI driver needs to turn a policy's name into its id.

const (
	policyPath      = "/pbm"
	policyNamespace = "urn:pbm"

	policyService = "PbmServiceInstance"
	policyManager = "PbmProfileProfileManager"
)

var (
	policyServiceRef = reference{Type: policyService, Value: "ServiceInstance"}
	policyManagerRef = reference{Type: policyManager, Value: "ProfileManager"}

	// Every vCenter has this policy, under this id.
	defaultPolicy = pbm.PbmProfile{
		ProfileId: pbm.PbmProfileId{UniqueId: "aa6d5a82-1c88-45da-85d3-3d74b91a5bad"}, Name: "vSAN Default Storage Policy",
	}
)

func retrievePolicyService(*call, *pbm.PbmRetrieveServiceContent) (any, error) {
	return pbm.PbmServiceInstanceContent{ProfileManager: policyManagerRef}, nil
}

func queryPolicies(*call, *pbm.PbmQueryProfile) (any, error) {
	return []pbm.PbmProfileId{defaultPolicy.ProfileId}, nil
}

func retrievePolicies(_ *call, request *pbm.PbmRetrieveContent) (any, error) {
	var policies wire.Subtypes
	for _, id := range request.ProfileIds {
		if id != defaultPolicy.ProfileId {
			return nil, model.Invalid("profileIds", "there is no policy %s", id.UniqueId)
		}
		policies = append(policies, &pbm.PbmCapabilityProfile{PbmProfile: defaultPolicy})
	}
	return policies, nil
}
