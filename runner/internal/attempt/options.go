package attempt

// SetVersion is for package runneropt.
func (j *Job) SetVersion(version string) { j.Version = version }

// OutlastLease is for package runneropt.
func (j *Job) OutlastLease() { j.OutlastsLease = true }
