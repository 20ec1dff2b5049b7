package marathon

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
)

// These types hold only the fields that are read. Any other is named in a note by the decoder, so
// none can be dropped in silence.

type app struct {
	resources
	ID              string              `json:"id"`
	Cmd             string              `json:"cmd"`
	Args            []string            `json:"args"`
	User            string              `json:"user"`
	Env             map[string]envValue `json:"env"`
	Labels          map[string]string   `json:"labels"`
	Instances       *number             `json:"instances"`
	Container       appContainer        `json:"container"`
	Ports           []whole             `json:"ports"`
	PortDefinitions []portDefinition    `json:"portDefinitions"`
	Networks        []network           `json:"networks"`
	HealthChecks    []healthCheck       `json:"healthChecks"`
	Constraints     [][]word            `json:"constraints"`
	Residency       *residency          `json:"residency"`
	UpgradeStrategy *upgrade            `json:"upgradeStrategy"`
	Unreachable     json.RawMessage     `json:"unreachableStrategy"`
	Roles           []string            `json:"acceptedResourceRoles"`
	KillGrace       *whole              `json:"taskKillGracePeriodSeconds"`
}

type resources struct {
	CPUs *number `json:"cpus"`
	Mem  *number `json:"mem"`
	Disk number  `json:"disk"`
	GPUs number  `json:"gpus"`
}

type appContainer struct {
	Type   string `json:"type"`
	Docker struct {
		Image        string        `json:"image"`
		Network      string        `json:"network"`
		Privileged   bool          `json:"privileged"`
		ForcePull    bool          `json:"forcePullImage"`
		PortMappings []portMapping `json:"portMappings"`
	} `json:"docker"`
	PortMappings []portMapping `json:"portMappings"`
	Volumes      []appVolume   `json:"volumes"`
}

type appVolume struct {
	ContainerPath string      `json:"containerPath"`
	HostPath      string      `json:"hostPath"`
	Mode          string      `json:"mode"`
	Persistent    *persistent `json:"persistent"`
}

type persistent struct {
	Type        string   `json:"type"`
	Size        number   `json:"size"`
	MaxSize     *number  `json:"maxSize"`
	ProfileName string   `json:"profileName"`
	Constraints [][]word `json:"constraints"`
}

type portDefinition struct {
	Port     whole  `json:"port"`
	Protocol string `json:"protocol"`
	Name     string `json:"name"`
}

type portMapping struct {
	ContainerPort whole  `json:"containerPort"`
	HostPort      whole  `json:"hostPort"`
	Protocol      string `json:"protocol"`
	Name          string `json:"name"`
}

// network needs nothing: each pod has an address of its own, whatever the mode.
type network struct {
	Mode string `json:"mode"`
}

type timing struct {
	Grace       *whole `json:"gracePeriodSeconds"`
	Interval    *whole `json:"intervalSeconds"`
	Timeout     *whole `json:"timeoutSeconds"`
	MaxFailures *whole `json:"maxConsecutiveFailures"`
	Delay       *whole `json:"delaySeconds"`
}

type healthCheck struct {
	timing
	Protocol  string `json:"protocol"`
	Path      string `json:"path"`
	PortIndex whole  `json:"portIndex"`
	Port      whole  `json:"port"`
	Command   struct {
		Value string `json:"value"`
	} `json:"command"`
}

type residency struct {
	Timeout  *whole `json:"relaunchEscalationTimeoutSeconds"`
	Behavior string `json:"taskLostBehavior"`
}

type upgrade struct {
	MinimumHealth *number `json:"minimumHealthCapacity"`
	OverCapacity  number  `json:"maximumOverCapacity"`
}

type pod struct {
	ID          string              `json:"id"`
	User        string              `json:"user"`
	Labels      map[string]string   `json:"labels"`
	Environment map[string]envValue `json:"environment"`
	Containers  []podContainer      `json:"containers"`
	Networks    []network           `json:"networks"`
	Volumes     []struct {
		Name       string      `json:"name"`
		Host       string      `json:"host"`
		Persistent *persistent `json:"persistent"`
	} `json:"volumes"`
	Scaling struct {
		Kind      string  `json:"kind"`
		Instances *number `json:"instances"`
	} `json:"scaling"`
	Scheduling struct {
		Upgrade     *upgrade        `json:"upgrade"`
		Unreachable json.RawMessage `json:"unreachableStrategy"`
		Placement   struct {
			Roles       []string `json:"acceptedResourceRoles"`
			Constraints []struct {
				Field    word `json:"fieldName"`
				Operator word `json:"operator"`
				Value    word `json:"value"`
			} `json:"constraints"`
		} `json:"placement"`
	} `json:"scheduling"`
}

type podCommand struct {
	Command struct {
		Shell string   `json:"shell"`
		Argv  []string `json:"argv"`
	} `json:"command"`
}

type podContainer struct {
	Name        string              `json:"name"`
	User        string              `json:"user"`
	Exec        podCommand          `json:"exec"`
	Resources   resources           `json:"resources"`
	Environment map[string]envValue `json:"environment"`
	Image       struct {
		Kind      string `json:"kind"`
		ID        string `json:"id"`
		ForcePull bool   `json:"forcePull"`
	} `json:"image"`
	Endpoints []struct {
		Name          string   `json:"name"`
		ContainerPort whole    `json:"containerPort"`
		HostPort      whole    `json:"hostPort"`
		Protocol      []string `json:"protocol"`
	} `json:"endpoints"`
	VolumeMounts []struct {
		Name      string `json:"name"`
		MountPath string `json:"mountPath"`
		ReadOnly  bool   `json:"readOnly"`
	} `json:"volumeMounts"`
	HealthCheck *podHealthCheck `json:"healthCheck"`
	Lifecycle   struct {
		KillGrace *number `json:"killGracePeriodSeconds"`
	} `json:"lifecycle"`
}

type podHealthCheck struct {
	timing
	Exec *podCommand `json:"exec"`
	TCP  *struct {
		Endpoint string `json:"endpoint"`
	} `json:"tcp"`
	HTTP *struct {
		Endpoint string `json:"endpoint"`
		Path     string `json:"path"`
		Scheme   string `json:"scheme"`
	} `json:"http"`
}

// word is a string that people also write as a number or a boolean.
type word string

func (w *word) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, (*string)(w))
	case '{', '[':
		return errors.New("a constraint or variable holds a list or object where a string belongs")
	default:
		*w = word(data)
		return nil
	}
}

type envValue struct {
	text   word
	secret string
}

func (e *envValue) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return e.text.UnmarshalJSON(data)
	}
	var reference struct {
		Secret string `json:"secret"`
	}
	if err := json.Unmarshal(data, &reference); err != nil || reference.Secret == "" {
		return errors.New(`a variable must be a string, or {"secret": "name"}`)
	}
	e.secret = reference.Secret
	return nil
}

// number may be written 10, 10.0 or "10", as some release of Marathon took each.
type number float64

// whole is such a number with no fraction.
type whole int32

func (n *number) UnmarshalJSON(data []byte) error {
	var text json.Number
	if err := json.Unmarshal(data, &text); err != nil {
		return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[number]()}
	}
	if text == "" {
		return nil
	}
	return json.Unmarshal([]byte(text), (*float64)(n))
}

func (w *whole) UnmarshalJSON(data []byte) error {
	var n number
	if err := n.UnmarshalJSON(data); err != nil || n < math.MinInt32 || n > math.MaxInt32 || n != number(whole(n)) {
		return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[whole]()}
	}
	*w = whole(n)
	return nil
}
