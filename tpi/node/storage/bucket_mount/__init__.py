"""The mount of a bucket that can be written to.

rclone does all the talking to S3. Its own mount cannot be used for writing, because a rename or a delete there races
with the uploads in flight. Here a change is first made on the node's disk (`spool`), which always overrides what the
bucket says (`tree`), and the bucket is then brought into line, by one request at a time for each key (`uploader`).
"""
