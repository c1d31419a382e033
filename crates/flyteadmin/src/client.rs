use std::time::Duration;

use tokio::{sync::Mutex, time::timeout};
use tonic::{Code, metadata::MetadataMap};

use crate::{
    config::Config,
    error::Error,
    grpc::Channel,
    login::{Token, log_in},
    proto::Rpc,
};

const DEADLINE: Duration = Duration::from_secs(15);

/// Connects and logs in when it is first used, and again when it must.
pub struct Client {
    channel: Channel,
    token: Mutex<Option<Token>>,
}

impl Client {
    pub fn new(config: Config) -> Self {
        Self { channel: Channel::new(config), token: Mutex::default() }
    }

    pub async fn call<R: Rpc>(&self, request: R) -> Result<R::Response, Error> {
        if let seconds @ 1.. = self.channel.retry_after.remaining().as_millis().div_ceil(1000) {
            return Err(Error::Throttled { seconds });
        }
        let answer = timeout(DEADLINE, Box::pin(self.call_logged_in(request))).await.unwrap_or(Err(Error::Timeout));
        // A connection that died in silence would stay open.
        if answer.as_ref().is_err_and(|error| !error.is_answer()) {
            self.channel.disconnect();
        }
        answer
    }

    async fn call_logged_in<R: Rpc>(&self, request: R) -> Result<R::Response, Error> {
        if self.channel.config.client_id.is_empty() {
            return self.channel.call(request, MetadataMap::new()).await;
        }
        let token = self.token(None).await?;
        match self.channel.call(request.clone(), token.metadata()).await {
            // It was revoked, or expired early.
            Err(error) if error.code() == Some(Code::Unauthenticated) => {
                self.channel.call(request, self.token(Some(&token)).await?.metadata()).await
            }
            answer => answer,
        }
    }

    async fn token(&self, refused: Option<&Token>) -> Result<Token, Error> {
        let mut held = self.token.lock().await;
        match held.as_ref().filter(|token| token.is_fresh() && Some(*token) != refused) {
            Some(token) => Ok(token.clone()),
            None => Ok(held.insert(log_in(&self.channel).await?).clone()),
        }
    }
}
