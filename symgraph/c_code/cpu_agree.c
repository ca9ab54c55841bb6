// The CPU finds each fault as it happens, so the hosts' meeting before this step settles all.

#section code

return 0;
