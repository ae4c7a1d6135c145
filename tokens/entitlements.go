package tokens

// Current returns the grant with the lists that its API key has now, or false if the key was
// deleted. A grant that came from no key never changes.
func (i *Issuer) Current(grant Grant) (Grant, bool) {
	if grant.KeyID == "" {
		return grant, true
	}
	key, exists := i.directory.Key(grant.KeyID)
	lists := key.Lists()
	grant.Permissions, grant.Accounts = lists.Permissions, lists.Accounts
	return grant, exists
}
